"""`graphnest schema`."""

import json
from pathlib import Path

from graphnest.cli.declared import Declared
from graphnest.cli.targets import Target

_DIALECT = "https://json-schema.org/draft/2020-12/schema"


def write_schema(target: Target, version: str | None, output: Path) -> None:
    """No provider is built, so it needs no database and no key."""
    service = Declared.of(target.load().root)
    builder = service.builder(version)
    text = json.dumps({"$schema": _DIALECT, **builder.settings_class.model_json_schema()}, indent=2)
    if str(output) == "-":
        print(text)
        return
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(f"{text}\n", encoding="utf-8")
    print(f"Wrote {output}, the settings of {service.name} {builder.version}.")
