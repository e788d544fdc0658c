from graphnest.di import module
from graphnest.http.native.controller import TurnsController


@module(controllers=[TurnsController])
class NativeModule:
    """`/generate` and `/stream`."""
