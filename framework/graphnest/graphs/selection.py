"""Which version a name, or a new thread, gets."""

from collections.abc import Collection, Mapping
from hashlib import blake2b

import semver

from graphnest.errors import Invalid


def is_semantic(label: str) -> bool:
    return semver.Version.is_valid(label)


def is_selector(text: str) -> bool:
    return any(is_semantic(text.removeprefix("v") + rest) for rest in ("", ".0", ".0.0"))


def ordered(labels: Collection[str]) -> list[str]:
    """The semantic versions among `labels`, oldest first."""
    return sorted(filter(is_semantic, labels), key=semver.Version.parse)


def major(label: str) -> str:
    return label.partition(".")[0]


def matches(selector: str, label: str) -> bool:
    """`2` and `2.1` match every such release, but no pre-release; anything else matches only itself."""
    wanted = selector.removeprefix("v")
    if label in (selector, wanted):
        return True
    return label.startswith(wanted + ".") and is_semantic(label) and not semver.Version.parse(label).prerelease


def newest(selector: str, labels: Collection[str]) -> str | None:
    if selector in labels:
        return selector
    return next((label for label in reversed(ordered(labels)) if matches(selector, label)), None)


def unknown(selector: str, labels: Collection[str]) -> Invalid:
    known = ordered(labels)
    message = f"There is no version `{selector[:80]}`. The known ones are {', '.join(known)}."
    return Invalid(message, code="unknown_version", versions=known)


def weighted(weights: Mapping[str, float], key: str) -> str:
    """The same `key` gets the same choice on every replica."""
    point = int.from_bytes(blake2b(key.encode(), digest_size=6).digest()) / (1 << 48) * sum(weights.values())
    for label, weight in sorted(weights.items()):
        if (point := point - weight) < 0:
            return label
    return max(weights, key=weights.__getitem__)
