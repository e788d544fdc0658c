"""Stores each message and each big part of a value once per generation, and later versions as edits."""
