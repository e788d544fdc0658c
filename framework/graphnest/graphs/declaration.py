"""What a service says of its versions, in code and in `config/<service>.yaml`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from graphnest.errors import StartupError
from graphnest.graphs.builder import AbstractGraphBuilder
from graphnest.graphs.selection import is_semantic

# YAML reads `2` as a number. `2.10` would lose a digit, so it stays an error that asks for quotes.
Selector = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]


class VersionsFile(BaseModel):
    default: Selector | None = None
    weights: dict[Selector, Annotated[float, Field(ge=0, allow_inf_nan=False)]] = {}
    retire: list[Selector] = []
    settings: dict[Selector, dict[str, Any]] = {}


class ServiceFile(BaseModel):
    settings: dict[str, Any] = {}
    versions: VersionsFile = VersionsFile()


@dataclass(frozen=True)
class Declaration:
    """The builders and the default that `for_root` was given."""

    builders: Sequence[type[AbstractGraphBuilder[Any]]] = ()
    default: str | None = None

    def __post_init__(self) -> None:
        for builder in self.builders:
            _check(builder)
        for label, count in Counter(builder.version for builder in self.builders).items():
            if count > 1:
                names = " and ".join(f"`{builder.__name__}`" for builder in self.builders if builder.version == label)
                raise StartupError(f"{names} are both version {label}. Give each builder its own `version`.")


def _check(builder: object) -> None:
    if not (isinstance(builder, type) and issubclass(builder, AbstractGraphBuilder)):
        raise StartupError(f"`builders` holds {builder!r}. List classes that extend `AbstractGraphBuilder`.")
    label = getattr(builder, "version", None)
    if not isinstance(label, str) or not is_semantic(label):
        raise StartupError(f'`{builder.__name__}` has the version {label!r}. Set one such as `version = "1.0.0"`.')
    if builder.overrides("shape") and not builder.overrides("build_shaped_graph"):
        raise StartupError(f"`{builder.__name__}` overrides `shape`, so it needs `build_shaped_graph`.")
