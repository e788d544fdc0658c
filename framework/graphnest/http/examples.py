"""The examples in the OpenAPI document name the service that serves it, so they can be sent as they are."""

import json
from typing import Any

SERVICE = "<the service's name>"


def naming(service: str, document: dict[str, Any]) -> dict[str, Any]:
    named: dict[str, Any] = json.loads(json.dumps(document).replace(json.dumps(SERVICE), json.dumps(service)))
    return named
