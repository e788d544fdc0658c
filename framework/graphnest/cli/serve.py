"""`graphnest serve`."""

import sys

from graphnest.cli.failures import explain
from graphnest.cli.targets import find_target


def serve(given: str | None, graph: str | None, host: str | None, port: int | None) -> None:
    root = find_target(given, graph).load()
    from graphnest.app import bootstrap

    try:
        bootstrap(root, host=host, port=port)
    except SystemExit as stop:
        # `bootstrap` exits with the message alone. If the user's own code was the cause, show where.
        sys.exit(explain(stop.__context__) if isinstance(stop.code, str) and stop.__context__ else stop.code)
