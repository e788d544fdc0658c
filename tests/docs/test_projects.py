"""The pages whose examples are files, followed as a reader would."""

import re
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.docs.manual import ROOT, TUTORIAL, blocks
from tests.support.ports import free_port
from tests.support.waiting import wait_until


def run(command):
    done = subprocess.run([sys.executable, "-m", *shlex.split(command)], capture_output=True, text=True)
    assert done.returncode == 0, f"`{command}` failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


@pytest.mark.timeout(600)
def test_the_tutorial_ends_in_a_project_whose_tests_pass(monkeypatch):
    """It saves every file, and runs every command that neither installs, serves nor needs a server."""
    printed = {}
    for language, text in blocks(TUTORIAL):
        if language != "sh":
            Path(re.match(r"# (\S+)\n", text)[1]).write_text(text, encoding="utf-8")
            continue
        for line in text.splitlines():
            if line.startswith("cd "):
                monkeypatch.chdir(line.removeprefix("cd "))
            elif re.match(r"pytest|graphnest (?!dev)", line):
                printed[line] = run(line)
    assert "4 passed" in printed["pytest"]
    assert "AskForRating" in printed["graphnest check --no-probe"]


def test_the_flutch_example_serves_through_bootstrap(monkeypatch):
    *service, _the_calls = (text for language, text in blocks(ROOT / "docs/from-nestjs.md") if language == "python")
    Path("main.py").write_text("\n".join(service), encoding="utf-8")
    monkeypatch.setenv("GRAPHNEST_PORT", port := str(free_port()))
    with subprocess.Popen([sys.executable, "main.py"]) as server:

        def versions():
            assert server.poll() is None
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/versions", trust_env=False).json()["versions"]

        try:
            assert [each["version"] for each in wait_until(versions, timeout=100, interval=0.2)] == ["1.0.0", "2.0.0"]
        finally:
            server.terminate()
