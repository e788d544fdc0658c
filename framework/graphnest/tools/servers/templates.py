"""`${env:NAME}`, `${secret:name}` and `${caller:field}` in a server's configuration."""

import re
from collections.abc import Mapping
from urllib.parse import quote

from graphnest.config import Environment
from graphnest.context import RunContext, Secrets
from graphnest.errors import Invalid, StartupError
from graphnest.tools.config import CREDENTIAL_NAME

_PLACEHOLDER = re.compile(r"\$\{([^}]*)\}")
_PERSONAL = re.compile(r"secret:.+|caller:(user_id|tenant_id|roles)")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]{0,16384}")


class Variables:
    """Fills in one server's `${env:NAME}`, and remembers the values that are credentials."""

    def __init__(self, server: str) -> None:
        self.server = server
        self._environment = Environment()
        self._credentials: dict[str, str] = {}

    @property
    def credentials(self) -> Secrets:
        return Secrets(self._credentials)

    def fill(self, text: str, key: str = "") -> str:
        return _PLACEHOLDER.sub(lambda match: self.value(match[1], key), text)

    def value(self, placeholder: str, key: str) -> str:
        kind, _, name = placeholder.partition(":")
        if kind != "env":
            raise self.mistake(
                f"cannot use `${{{placeholder}}}` there. Write `${{env:NAME}}`; headers also take `${{secret:name}}`, "
                "`${caller:user_id}`, `${caller:tenant_id}` and `${caller:roles}`"
            )
        if (value := self._environment.get(name)) is None:
            raise self.mistake(f"needs the variable `{name}`. Set it in the environment or in `.env`")
        if CREDENTIAL_NAME.search(key) or CREDENTIAL_NAME.search(name):
            self._credentials[name] = value
        return value

    def mistake(self, reason: str) -> StartupError:
        return StartupError(f"The MCP server `{self.server}` in `tools.yaml` {reason}.")


class Headers:
    """`shared` are the same for everyone, and `personal` depend on the run. A filled-in value is never read again."""

    def __init__(self, templates: Mapping[str, str], variables: Variables) -> None:
        self.shared: dict[str, str] = {}
        self.personal: dict[str, list[str]] = {}
        for name, template in templates.items():
            pieces = _pieces(name, template, variables)
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch("".join(pieces))):
                raise variables.mistake(f"has a header `{name}` that is not one line of ASCII text")
            if len(pieces) == 1:
                self.shared[name] = pieces[0]
            else:
                self.personal[name] = pieces

    def of(self, run: RunContext) -> tuple[tuple[str, str], ...]:
        """The run's personal headers."""
        return tuple(
            (name, "".join(_personal(piece, run) if index % 2 else piece for index, piece in enumerate(pieces)))
            for name, pieces in self.personal.items()
        )


def _pieces(name: str, template: str, variables: Variables) -> list[str]:
    """Finished text at the even places, and the run's placeholders between."""
    first, *rest = _PLACEHOLDER.split(template)
    pieces = [first]
    for placeholder, text in zip(rest[::2], rest[1::2], strict=True):
        if _PERSONAL.fullmatch(placeholder):
            pieces += [placeholder, text]
        else:
            pieces[-1] += variables.value(placeholder, name) + text
    return pieces


def _personal(placeholder: str, run: RunContext) -> str:
    kind, _, name = placeholder.partition(":")
    if kind == "caller":
        values = run.caller.roles if name == "roles" else [getattr(run.caller, name)]
        return ",".join(quote(value, safe="@|:+/=", errors="surrogatepass") for value in values)
    if not _HEADER_VALUE.fullmatch(secret := run.secrets[name]):
        raise Invalid(f"The secret `{name}` cannot go in a header, as it is not one line of ASCII text.")
    return secret
