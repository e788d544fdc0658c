"""Variables and `.env`, as people write them."""

from pathlib import Path

import pytest
from pydantic import AliasChoices, Field, SecretStr

from graphnest.config import Environment, EnvSettings, check_unknown_variables
from graphnest.errors import StartupError


class Sample(EnvSettings):
    lease_seconds: float = 10
    verbose: bool = False
    hosts: tuple[str, ...] = ()
    weights: dict[str, int] = Field(default_factory=dict)
    token: SecretStr | None = Field(None, min_length=20)
    region: str = Field("eu", validation_alias=AliasChoices("GRAPHNEST_ZONE", "CLOUD_REGION"))


def refusal(action):
    with pytest.raises(StartupError) as failure:
        action()
    return failure.value


@pytest.mark.parametrize(
    "content",
    [
        b"GRAPHNEST_LEASE_SECONDS=5",
        b"\xef\xbb\xbfGRAPHNEST_LEASE_SECONDS=5\r\n\r\n",
        b"\n# a comment\n\n  graphnest_lease_seconds = 5  # seconds\n",
        b'export GRAPHNEST_LEASE_SECONDS="5"\rGRAPHNEST_VERBOSE=\rGRAPHNEST_HOSTS\r',
        b"FIVE=5\nGRAPHNEST_LEASE_SECONDS=${FIVE}\n",
    ],
)
def test_dotenv_is_read_however_it_was_saved(content):
    Path(".env").write_bytes(content)
    assert Sample() == Sample(lease_seconds=5, verbose=False, hosts=())


def test_arguments_beat_the_environment_which_beats_dotenv_unless_it_is_empty(monkeypatch):
    Path(".env").write_text("GRAPHNEST_LEASE_SECONDS=1\nGRAPHNEST_VERBOSE=yes\n")
    monkeypatch.setenv("GRAPHNEST_LEASE_SECONDS", "2")
    monkeypatch.setenv("GRAPHNEST_VERBOSE", " ")
    assert (Sample().lease_seconds, Sample().verbose, Sample(lease_seconds=3).lease_seconds) == (2, True, 3)


@pytest.mark.parametrize("text", ["[::1],b", " [::1] , b, ", '["[::1]", "b"]'])
def test_a_list_is_written_with_commas_or_as_json(monkeypatch, text):
    monkeypatch.setenv("GRAPHNEST_HOSTS", text)
    assert Sample().hosts == ("[::1]", "b")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GRAPHNEST_LEASE_SECONDS", "hunter2"),
        ("GRAPHNEST_LEASE_SECONDS", "nan"),
        ("GRAPHNEST_TOKEN", "hunter2"),
        ("GRAPHNEST_WEIGHTS", '{"hunter2'),
    ],
)
def test_a_bad_value_is_named_by_variable_and_file_but_never_shown(monkeypatch, name, value):
    Path(".env").write_text(f"{name}={value}\n")
    error = refusal(Sample)
    assert str(error).startswith(f"`{name}` in `.env` is not valid")
    assert "hunter2" not in str(error)
    assert error.__suppress_context__
    monkeypatch.setenv(name, value)
    assert str(refusal(Sample)).startswith(f"`{name}` is not valid")


def test_a_required_variable_is_named():
    class Needy(EnvSettings):
        shop_url: str

    assert "`GRAPHNEST_SHOP_URL` is not set" in str(refusal(Needy))


@pytest.mark.parametrize("line", ["KEY: hunter2", "KEY:hunter2", 'KEY="hunter2', "set KEY=hunter2"])
def test_a_broken_line_stops_the_start_without_being_shown(line):
    Path(".env").write_text(f"A=1\n\n{line}\n")
    message = str(refusal(Environment))
    assert message.startswith("`.env`, line 3:")
    assert "hunter2" not in message


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused(encoding):
    Path(".env").write_text("GRAPHNEST_ZONE=" + ("é" if encoding == "cp1252" else "e"), encoding=encoding)
    assert "Save it again as UTF-8" in str(refusal(Sample))


def test_any_variable_can_be_looked_up(monkeypatch):
    Path(".env").write_text("local_key=abc\nBLANK=\n")
    monkeypatch.setenv("OTHER_KEY", "def\n")
    environment = Environment()
    assert [environment.get(name) for name in ("LOCAL_KEY", "OTHER_KEY", "BLANK")] == ["abc", "def", None]


def test_a_directory_called_dotenv_is_not_read():
    Path(".env").mkdir()
    assert Sample().lease_seconds == 10


def test_unknown_variables_stop_the_start_with_the_nearest_name(monkeypatch):
    Path(".env").write_text("GRAPHNEST_LEASE_SECOND=1\n")
    monkeypatch.setenv("GRAPHNEST_QQQ", "1")
    assert str(refusal(lambda: check_unknown_variables([Sample]))).splitlines() == [
        "`GRAPHNEST_LEASE_SECOND` in `.env` is not a setting of this service. Did you mean `GRAPHNEST_LEASE_SECONDS`?",
        "`GRAPHNEST_QQQ` is not a setting of this service. Remove it.",
    ]


def test_aliases_and_the_variables_of_tests_and_kubernetes_are_not_unknown(monkeypatch):
    for name in ("ZONE", "TEST_ANYTHING", "SERVICE_HOST", "SUPPORT_SERVICE_PORT_HTTP", "PORT_8000_TCP_ADDR"):
        monkeypatch.setenv(f"GRAPHNEST_{name}", "x")
    monkeypatch.setenv("GRAPHNEST_SUPPORT_PORT", "tcp://support:8000")
    check_unknown_variables([Sample])
    assert Sample().region == "x"
