"""Runs docker-compose.yml's commands as plain processes: hosts become loopback, and volumes become folders."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager

from tests.services.project import ROOT
from tests.support.mongo import TOOLS, find_binary
from tests.support.ports import free_port

IMAGE = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]


def instruction(name):
    return re.findall(rf"^{name} (.*)$", IMAGE, re.MULTILINE)


class Compose:
    """`services` is what `docker-compose config` makes of the file, in a project with this `.env`."""

    def __init__(self, folder, dotenv=None):
        self.folder, self.app = folder, folder / "app"
        shutil.copy(ROOT / "docker-compose.yml", folder)
        shutil.copytree(ROOT / "config", folder / "config")
        if dotenv:
            (folder / ".env").write_text(dotenv)
        program = shutil.which("docker-compose") or TOOLS / "docker-compose"
        command = [program, "--profile", "replicas", "config", "--format", "json"]
        self.services = json.loads(subprocess.check_output(command, cwd=folder))["services"]
        self.ports = {name: free_port() for name in self.services}

    def build(self):
        """The processes get only the files that the Dockerfile copies."""
        for source, target in (line.split() for line in instruction("COPY") if not line.startswith("--from")):
            shutil.copytree(ROOT / source, self.app / target)

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def run(self, name, command=None):
        """The exit code of the service's own command, or of another in its container."""
        with self.started(name, command) as process:
            return process.wait(120)

    @contextmanager
    def started(self, name, command=None):
        program, *arguments = command or self.services[name]["command"]
        program = sys.executable if program == "python" else find_binary(program)
        words = [program, *(self._local(name, argument) for argument in arguments)]
        with (
            (self.folder / f"{name}.log").open("a") as log,
            subprocess.Popen(words, cwd=self.app, env=self._environment(name), stdout=log, stderr=log) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    def _environment(self, name):
        of_image = dict(pair.split("=", 1) for line in instruction("ENV") for pair in line.split())
        given = of_image | self.services[name].get("environment", {})
        mapped = {variable: self._local(name, value) for variable, value in given.items()}
        return {**os.environ, **mapped, "PATH": os.environ["PATH"], "PYTHONPATH": ""}

    def _local(self, name, value):
        for volume in self.services[name]["volumes"]:
            if value == volume["target"] or value.startswith(f"{volume['target']}/"):
                source = self.folder / ("" if volume["type"] == "bind" else "volumes") / volume["source"]
                source.mkdir(parents=True, exist_ok=True)
                return f"{source}{value.removeprefix(volume['target'])}"
        port = str(self.ports[name])
        whole = {"0.0.0.0": "127.0.0.1", "8000": port, "27017": port}
        return whole.get(value) or value.replace("//mongo:27017/", f"//127.0.0.1:{self.ports['mongo']}/")
