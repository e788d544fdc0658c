"""The injectable face of the service."""

from graphnest.runs import Conversations


class GraphService(Conversations):
    """Generate, stream, click and decide as a named caller, with the rules of the HTTP routes."""
