"""Schemas that are built when their route is first used. Most of a service's routes never are."""

from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel


class LazyModel(BaseModel, defer_build=True):
    """`defer_build` is on only while a subclass is being defined.

    If it stayed on, FastAPI's adapter for the model would be deferred too. It would then be built outside the block in
    which FastAPI silences the warnings about its own use of `Field`.

    An instance as a field's default builds its class at import, so use `default_factory`.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.model_config["defer_build"] = True

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        cls.model_config["defer_build"] = False


class DocumentedBody(Mapping[str, Any]):
    """The `openapi_extra` of a route that parses its own body. The schema is made only once this is read."""

    def __init__(self, model: type[BaseModel], **others: Any) -> None:
        self._model, self._others = model, others

    def __getitem__(self, key: str) -> Any:
        if key != "requestBody":
            return self._others[key]
        schema = dereference_refs(self._model.model_json_schema())
        schema.pop("$defs", None)
        return {"required": True, "content": {"application/json": {"schema": schema}}}

    def __iter__(self) -> Iterator[str]:
        return iter(("requestBody", *self._others))

    def __len__(self) -> int:
        return 1 + len(self._others)
