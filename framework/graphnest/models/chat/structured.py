"""Structured output from a provider's JSON modes."""

from operator import itemgetter
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.output_parsers import JsonOutputParser, PydanticOutputParser
from langchain_core.runnables import Runnable, RunnableMap, RunnablePassthrough
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel


def from_json(
    model: BaseChatModel, schema: Any, method: str, *, strict: bool | None, include_raw: bool
) -> Runnable[LanguageModelInput, Any]:
    """The JSON is data for the node, not an answer, so it is not streamed to the run's readers."""
    asked = model.bind(response_format=_response_format(schema, method, strict)).with_config(tags=["nostream"])
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    parser: Runnable[Any, Any] = PydanticOutputParser(pydantic_object=schema) if is_model else JsonOutputParser()
    if not include_raw:
        return asked | parser
    parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parser, parsing_error=lambda _: None)
    unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
    return RunnableMap(raw=asked) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")


def _response_format(schema: Any, method: str, strict: bool | None) -> dict[str, Any]:
    if method == "json_mode":
        return {"type": "json_object"}
    if method != "json_schema":
        raise ValueError(f"`method` is `function_calling`, `json_schema` or `json_mode`, not `{method}`.")
    function = dict(convert_to_openai_function(schema, strict=strict))
    function["schema"] = function.pop("parameters")
    return {"type": "json_schema", "json_schema": function}
