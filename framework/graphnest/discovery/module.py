"""Discovery as a module."""

from graphnest.di import module
from graphnest.discovery.entries import Entries
from graphnest.discovery.offers import Offers


@module(providers=[Entries, Offers], exports=[Entries, Offers], is_global=True)
class DiscoveryModule: ...
