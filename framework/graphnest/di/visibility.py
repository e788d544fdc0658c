"""Decides which provider a token means inside a module, and explains when it means none, or two."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import get_origin

from graphnest.di.bindings import Binding, ModuleNode, Need
from graphnest.di.declarations import Token
from graphnest.di.errors import DuplicateProviderError, MissingProviderError, PrivateProviderError, name_of


class Visibility:
    """A module sees its own providers, its imports' exports and global modules' exports. None shadows another."""

    def __init__(self, modules: Sequence[ModuleNode]) -> None:
        self._global: set[Binding] = set().union(*(node.exported for node in modules if node.is_global))
        self._by_token: dict[Token, set[Binding]] = {}
        for node in modules:
            for token, binding in node.bindings.items():
                self._by_token.setdefault(token, set()).add(binding)
        self._refuse_duplicates(modules)

    def anywhere(self, token: Token) -> list[Binding]:
        return sorted(self._by_token.get(token, ()), key=lambda binding: binding.module.name)

    def find(self, token: Token, node: ModuleNode) -> Binding | None:
        """`Repository[User]` means its own provider if `node` sees one, else that of `Repository`."""
        found = self._seen(token, node) or self._seen(get_origin(token), node)
        if len(found) > 1:
            raise self._duplicate(token, node, found)
        return next(iter(found), None)

    def missing(self, asker: Binding, need: Need, node: ModuleNode) -> MissingProviderError:
        problem = f"Cannot build `{asker.label}`: its {need} has no provider in `{node.name}`."
        if hidden := self.anywhere(need.token):
            nearest = min(hidden, key=lambda binding: binding.module not in node.imports)
            return PrivateProviderError(problem, _how_to_reach(nearest, name_of(need.token), node))
        return MissingProviderError(problem, self.how_to_provide(need.token, f"the `providers` of `{node.name}`"))

    def how_to_provide(self, token: Token, where: str) -> str:
        name = name_of(token)
        kinds = [known for known in self._by_token if token in getattr(known, "__mro__", ())]
        if kinds and token is not object:
            kind = name_of(kinds[0])
            return f"`{kind}` is a `{name}`. Add `Provider({name}, use_existing={kind})` to {where}."
        close = get_close_matches(name, map(name_of, self._by_token), n=1, cutoff=0.8)
        if close == [name]:
            return f"A different token is also called `{name}`. Check that both files import the same one."
        return f"Add a provider of `{name}` to {where}." + (f" Or did you mean `{close[0]}`?" if close else "")

    def _seen(self, token: Token, node: ModuleNode) -> set[Binding]:
        candidates = self._by_token.get(token, set())
        return (candidates & node.visible) | (candidates & self._global)

    def _refuse_duplicates(self, modules: Sequence[ModuleNode]) -> None:
        """Imported containers export everything unasked, so their names clash only when one is injected."""
        contested = {
            each for rivals in self._by_token.values() if len(rivals) > 1 for each in rivals if not each.native
        }
        for node in modules:
            seen: dict[Token, list[Binding]] = defaultdict(list)
            for binding in (contested & node.visible) | (contested & self._global):
                seen[binding.token].append(binding)
            for token, rivals in seen.items():
                if len(rivals) > 1:
                    raise self._duplicate(token, node, rivals)

    def _duplicate(self, token: Token, node: ModuleNode, rivals: Collection[Binding]) -> DuplicateProviderError:
        name = name_of(token)
        owners = " and ".join(sorted(f"`{binding.module.name}`" for binding in rivals))
        fix = "Provide it in one module and import that, or give each provider its own token."
        if self._global.intersection(rivals):
            fix = f"A global provider is replaced only through `overrides=[Provider({name}, ...)]`. Move yours there."
        return DuplicateProviderError(f"`{node.name}` sees more than one provider of `{name}`: in {owners}.", fix)


def _how_to_reach(hidden: Binding, name: str, node: ModuleNode) -> str:
    owner = hidden.module
    if hidden in owner.exported:
        return f"`{owner.name}` exports `{name}`. Add that module to the `imports` of `{node.name}`."
    fix = f"`{owner.name}` provides `{name}` but does not export it. Add it to that module's `exports`"
    if owner.is_global or owner in node.imports:
        return f"{fix}."
    if owner in node.importers:
        return f"`{owner.name}` provides `{name}`, but imports `{node.name}`. Move it to a module that both import."
    return f"{fix}, and the module to the `imports` of `{node.name}`."
