import json
import logging
from contextlib import contextmanager

import pytest

from graphnest import current_run
from graphnest.errors import StartupError
from graphnest.telemetry import configure_logging
from graphnest.testing import TestApp
from tests.support.graphs import chain, service

logger = logging.getLogger("shop")
FORGERY = 'hi\n2030-01-01T00:00:00.000+00:00 ERROR shop: forged\r\x1b[2J\u2028{"level":"error"}'


@contextmanager
def configured():
    root = logging.getLogger()
    handlers, level, root.handlers = root.handlers, root.level, []
    try:
        configure_logging()
        yield
    finally:
        root.handlers = handlers
        root.setLevel(level)
        logging.captureWarnings(False)


def talk(state):
    key = current_run().secrets["key"]
    logger.debug("hidden by the level")
    logger.info("Got %s", state["messages"][-1].content, extra={"order": {"key": key}, "run_id": "not this"})
    logger.info("%d", key)
    try:
        raise ValueError(f"bad {key}")
    except ValueError:
        logger.exception("It failed.")


async def logged(capsys):
    with configured():
        async with TestApp(service(chain(talk))) as app:
            reply = await app.generate(FORGERY, thread_id="t", secrets={"key": "dummy-secret"})
    text = capsys.readouterr().err
    assert "dummy-secret" not in text and "hidden" not in text
    return reply["run_id"], text


async def test_a_nodes_own_lines_are_json_with_the_run_and_without_its_secrets(capsys):
    run_id, text = await logged(capsys)
    got, mistake, failure = (line for line in map(json.loads, text.splitlines()) if line["logger"] == "shop")
    facts = {"level": "info", "logger": "shop", "run_id": run_id, "thread_id": "t", "order": {"key": "[secret]"}}
    assert got == {"time": got["time"], "message": f"Got {FORGERY}", **facts}
    assert mistake["message"] == "%d ('[secret]',)"
    assert failure["exception"].endswith("ValueError: bad [secret]")


async def test_text_cannot_forge_a_readable_line(capsys, monkeypatch):
    monkeypatch.setenv("GRAPHNEST_LOG_FORMAT", "text")
    run_id, text = await logged(capsys)
    lines = [line for line in text.splitlines() if not line.startswith("    | ")]
    assert len(lines) == 3 and all(f'shop [run_id="{run_id}" thread_id="t"' in line for line in lines)
    assert "\x1b" not in text


def test_a_terminal_gets_text_at_the_level_that_is_set(capsys, monkeypatch):
    monkeypatch.setenv("GRAPHNEST_LOG_LEVEL", "DEBUG")
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    with configured():
        logger.debug("details")
        logging.getLogger("httpx").info("a URL")
    assert capsys.readouterr().err.endswith(" DEBUG shop: details\n")


def test_an_unknown_level_stops_the_start(monkeypatch):
    monkeypatch.setenv("GRAPHNEST_LOG_LEVEL", "loud")
    with pytest.raises(StartupError, match="GRAPHNEST_LOG_LEVEL"):
        configure_logging()
