"""For tests: override providers, build the service, and call it in the same process."""

from graphnest.testing.app import TestApp

__all__ = ["TestApp"]
