"""Versioned builders, their settings, and the graphs that they compile to."""

from graphnest.graphs.settings import GraphSettings, ModelSettings, SettingsModel

__all__ = ["GraphSettings", "ModelSettings", "SettingsModel"]
