"""A run's secrets, which live in memory only."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from graphnest.context.wire import to_json
from graphnest.errors import GraphnestError


class MissingSecret(GraphnestError, KeyError):
    status, code = 422, "missing_secret"

    def __str__(self) -> str:
        return self.message


class Secrets(Mapping[str, str]):
    """Secrets by name. `lost` names those that came with the request but did not survive a restart."""

    def __init__(self, values: Mapping[str, str] | None = None, lost: Collection[str] = ()) -> None:
        self._values = dict(values or {})
        self._lost = lost

    def __getitem__(self, name: str) -> str:
        if name in self._values:
            return self._values[name]
        if name in self._lost:
            raise SecretLost(
                f"The secret `{name}` came with the request and is never stored, so this attempt of the run lacks it. "
                "Send the request again, or supply the secret from a `SecretsProvider`."
            )
        raise MissingSecret(f"The run has no secret `{name}`. Send it in `secrets`, or bind a `SecretsProvider`.")

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Secrets({sorted(self._values)})"

    def scrub(self, text: str) -> str:
        """`text` without the secrets' values."""
        for value in sorted(filter(None, self._values.values()), key=len, reverse=True):
            text = text.replace(value, "[secret]").replace(repr(value)[1:-1], "[secret]")
        return text

    def scrub_json(self, encoded: bytes) -> bytes:
        """JSON without the secrets' values in its strings."""
        if not self._values or not any(to_json(value)[1:-1] in encoded for value in self._values.values() if value):
            return encoded
        return to_json(self._scrubbed(json.loads(encoded)))

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._scrubbed(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(part) for part in value]
        return self.scrub(value) if isinstance(value, str) else value


class SecretLost(GraphnestError):
    """Not a `KeyError`, so that `secrets.get` cannot quietly go on without it."""

    status, code = 422, "secret_lost"
