"""`graphnest serve`."""

import sys

from graphnest.app import bootstrap
from graphnest.cli.failures import explain
from graphnest.cli.targets import Target


def serve(target: Target, host: str | None, port: int | None) -> None:
    root, overrides = target.load()
    try:
        bootstrap(root, overrides=overrides, host=host, port=port)
    except SystemExit as stop:
        # `bootstrap` exits with the message alone. If the user's own code was the cause, show where.
        sys.exit(explain(stop.__context__) if isinstance(stop.code, str) and stop.__context__ else stop.code)
