"""The facts about the service that every layer may need."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ServiceInfo:
    """`name` is the service's graph id, its default assistant and the stem of its file in `config/`."""

    name: str
