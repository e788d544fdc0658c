"""The module graph, as a tree for the terminal."""

from typing import Any

from rich.text import Text
from rich.tree import Tree

from graphnest.app import UniversalGraphModule


def draw_modules(description: dict[str, Any]) -> Tree:
    """Each module once with its providers and what they need. The framework's own modules stay folded."""
    modules = {module["name"]: module for module in description["modules"]}
    drawn: set[str] = set()

    def draw(name: str) -> Tree:
        if name.startswith(UniversalGraphModule.__name__):
            return Tree(Text.assemble((name, "bold"), (" (the framework)", "dim")))
        if name in drawn:
            return Tree(Text.assemble((name, "bold"), (" (see above)", "dim")))
        drawn.add(name)
        module = modules[name]
        tree = Tree(Text.assemble((name, "bold"), (" (global)" if module["is_global"] else "", "dim")))
        for provider in module["providers"]:
            tree.add(_provider(provider, module))
        tree.children += [draw(imported) for imported in module["imports"]]
        return tree

    return draw(description["root"])


def _provider(provider: dict[str, Any], module: dict[str, Any]) -> Text:
    token = provider["token"]
    marks = {
        "controller": token in module["controllers"],
        "exported": token in module["exports"],
        "per run": provider["scope"] == "run",
    }
    notes = ", ".join(mark for mark, applies in marks.items() if applies)
    needs = ", ".join(dependency["token"] for dependency in provider["dependencies"])
    return Text.assemble((token, "cyan"), (f" ({notes})" if notes else "", "dim"), f" <- {needs}" if needs else "")
