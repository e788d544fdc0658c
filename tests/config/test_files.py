"""The YAML files of the configuration directory."""

from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel, Field

from graphnest.config import ConfigDir, ConfigSettings
from graphnest.errors import StartupError


class Entry(BaseModel):
    provider: str
    retries: int = 0
    args: list[str] = Field(default_factory=list)


class Catalog(BaseModel):
    models: dict[str, Entry] = Field(default_factory=dict)
    anything: Any = None


def load(content, name="models.yaml", model=Catalog):
    Path("config").mkdir(exist_ok=True)
    Path("config", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ConfigDir(ConfigSettings()).load("models", model)


def test_the_default_directory_and_its_files_are_optional():
    assert ConfigDir(ConfigSettings()).load("models", Catalog) == Catalog()


def test_a_named_directory_must_exist(monkeypatch):
    monkeypatch.setenv("GRAPHNEST_CONFIG_DIR", "confg")
    with pytest.raises(StartupError, match="`GRAPHNEST_CONFIG_DIR` names `confg`"):
        ConfigDir(ConfigSettings())


@pytest.mark.parametrize("content", ["", "# nothing yet\n", "---\n", "models:\n  # a: {provider: x}\n"])
def test_an_empty_file_or_section_gives_the_defaults(content):
    assert load(content) == Catalog()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("models.yml", b"models:\n  a: {provider: x}"),
        ("Models.YAML", b"\xef\xbb\xbfmodels:\r\n\r\n  a:\r\n    provider: x  \r\n"),
        ("models.yaml", b'---\n{"models": {"a": {"provider": "x"}}}\n---\n'),
        ("models.yaml", b"models:\n  a: {<<: {provider: y}, provider: x}"),
    ],
)
def test_a_file_is_read_however_it_was_saved(name, content):
    assert load(content, name).models == {"a": Entry(provider="x")}


def test_two_files_for_one_name_are_refused():
    load("", "models.yml")
    with pytest.raises(StartupError, match="Keep one"):
        load("", "models.yaml")


def test_words_are_not_turned_into_other_things(monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    text = "anything:\n  1.10: [no, 0123, 12:30, 2024-10-22, 1.0.0, '${SECRET}']\n  on: [true, 10_000, 0.5, 1e-3, ~]"
    assert load(text).anything == {
        "1.10": ["no", "0123", "12:30", "2024-10-22", "1.0.0", "${SECRET}"],
        "on": [True, 10000, 0.5, 0.001, None],
    }


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("modles: {}", "line 1, at `modles`: unknown key. Did you mean `models`?"),
        ("modles:", "line 1, at `modles`: unknown key."),
        ("models:\n  a:\n    provider: x\n    retrys: 1", "line 4, at `models.a.retrys`: unknown key. Did you mean"),
        ("models: {}\nretries: 1", "line 2, at `retries`: this key does not belong here."),
        ("models:\n  a:\n    provider: x\n    retries: hunter2", "line 4, at `models.a.retries`: Input should be"),
        ("models:\n  a:\n    provider: x\n    args:\n    - 1.10", "line 5, at `models.a.args.0`: expected text. Put"),
        ("models:\n  a: {retries: 1}", "line 2, at `models.a`: the key `provider` is required."),
        ("models:\n  a: {provider: x}\n  a: {provider: y}", "line 3: the key `a` appears twice."),
        ("models:\n\ta: hunter2", "line 2: YAML does not allow a tab here."),
        ("anything:\n  a:\n  \xa0\xa0b: hunter2", "line 3: a no-break space"),
        ("anything:\xa0hunter2", "line 1: a no-break space"),
        ("models:\n  a: 'hunter2\n", "from line 2"),
        ("models: {}\n---\nmodels: {}", "line 3: a second document"),
        ("- hunter2", "line 1: expected `key: value` lines."),
        ("anything: {{ hunter2 }}", "line 1: a key must be text"),
        ("anything: !!python/name:os.getcwd", "line 1: could not determine a constructor"),
        ("anything: !!int hunter2", "does not fit its type"),
        ("anything: !!bool hunter2", "does not fit its type"),
        ("anything: \x07", "control character U+0007"),
        ("anything: &loop [*loop]", "contains itself"),
        ("anything:\n- &a0 [x, x]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "200,000 values"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_names_the_file_and_place_but_no_value(content, expected):
    with pytest.raises(StartupError) as failure:
        load(content)
    assert str(failure.value).startswith("`config/models.yaml`")
    assert expected in str(failure.value)
    assert "hunter2" not in str(failure.value)


def test_a_model_may_ask_for_extra_keys_without_opening_the_others():
    class Options(BaseModel, extra="allow"):
        pass

    class File(BaseModel):
        options: Options = Options()
        entries: dict[str, list[Entry]] = Field(default_factory=dict)

    assert load("options: {top_k: 3}", model=File).options.top_k == 3
    with pytest.raises(StartupError, match=r"`entries\.a\.0\.retrys`: unknown key"):
        load("entries: {a: [{provider: x, retrys: 1}]}", model=File)
