"""The repository's own files, as the example services use them."""

from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]


def config(**replaced):
    """The files of config/, by name, for `TestApp`."""
    return {path.stem: yaml.safe_load(path.read_text()) for path in (ROOT / "config").glob("*.yaml")} | replaced


def support_config(**versions):
    files = config()
    files["support"]["versions"] |= versions
    return files
