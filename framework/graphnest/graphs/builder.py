"""The class that users extend, once for each version of their graph."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, Generic, TypeAlias, get_args, get_origin

from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from pydantic import BaseModel
from typing_extensions import TypeVar

from graphnest.graphs.settings import GraphSettings

S = TypeVar("S", bound=BaseModel, default=GraphSettings)
AnyGraph: TypeAlias = StateGraph[Any, Any, Any, Any] | Pregel[Any, Any, Any, Any]


class AbstractGraphBuilder(ABC, Generic[S]):
    """One version of a service's graph. The type parameter is the class of its settings."""

    version: ClassVar[str]
    settings_class: ClassVar[type[BaseModel]] = GraphSettings
    companions: ClassVar[tuple[type, ...]] = ()
    """Classes that become providers beside the builder, such as its callbacks."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for base in cls.__dict__.get("__orig_bases__", ()):
            origin = get_origin(base)
            if isinstance(origin, type) and issubclass(origin, AbstractGraphBuilder):
                named = (kind for kind in get_args(base) if isinstance(kind, type) and issubclass(kind, BaseModel))
                cls.settings_class = next(named, cls.settings_class)

    @abstractmethod
    async def build_graph(self) -> AnyGraph:
        """The graph, compiled or not. It is built once, at start, and given the service's checkpointer and store."""

    def shape(self, settings: S) -> Hashable:
        """The part of the settings that the graph's shape depends on, or None for the graph of `build_graph`."""
        return None

    async def build_shaped_graph(self, shape: Any) -> AnyGraph:
        """The graph for a value of `shape`. It is cached and shared by all callers, and built outside any run."""
        raise NotImplementedError

    async def prepare_input(self, input: Any) -> Any:
        """Turn a request's input into the graph's. A `message` arrives as `{"messages": [HumanMessage]}`."""
        return input

    async def prepare_output(self, state: Any) -> Any:
        """Turn the final state into the reply's `output`, which end users may see."""
        return state

    async def migrate_state(self, from_version: str, state: dict[str, Any]) -> dict[str, Any]:
        """Turn the state of a thread from another major version, older or newer, into this version's whole state."""
        raise NotImplementedError

    @classmethod
    def overrides(cls, hook: str) -> bool:
        return getattr(cls, hook) is not getattr(AbstractGraphBuilder, hook)
