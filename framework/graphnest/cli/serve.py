"""`graphnest serve`."""

import gc
import sys

from graphnest.cli.failures import explain
from graphnest.cli.targets import Target


def serve(target: Target, host: str | None, port: int | None) -> None:
    # Importing makes only objects that stay, so collecting would be wasted. `bootstrap` resumes it once it is ready.
    gc.disable()
    try:
        from graphnest.app import bootstrap

        root, overrides = target.load()
        bootstrap(root, overrides=overrides, host=host, port=port)
    except SystemExit as stop:
        # `bootstrap` exits with the message alone. If the user's own code was the cause, show where.
        sys.exit(explain(stop.__context__) if isinstance(stop.code, str) and stop.__context__ else stop.code)
    finally:
        gc.enable()
