"""Where commands write. Names and messages from outside are never read as markup."""

from rich.console import Console


def terminal(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
