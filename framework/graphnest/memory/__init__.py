"""Scoped memory."""
