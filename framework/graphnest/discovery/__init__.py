"""Services find and call each other through the database that they share."""

from graphnest.discovery.capability import Capability
from graphnest.discovery.directory import Directory, Service
from graphnest.discovery.settings import DiscoverySettings

__all__ = ["Capability", "Directory", "DiscoverySettings", "Service"]
