from graphnest.di import module
from graphnest.http.store.controller import StoreController


@module(controllers=[StoreController])
class StoreApiModule:
    """`/store`."""
