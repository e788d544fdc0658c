"""The `graphnest` command."""

from graphnest.cli.commands import main

__all__ = ["main"]
