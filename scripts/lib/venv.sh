# Sourced by the scripts beside it, from the repository's root. Works in the bash 3.2 that macOS ships.

# Makes .venv if need be, installs the project into it with the given extras ("dev,local", or none), and puts it on
# PATH. It removes nothing, and does nothing while pyproject.toml and constraints.txt are unchanged.
ensure_venv() {
  local extras="${1:-}"
  local stamp=".venv/.installed-${extras:-base}"
  local wanted
  wanted="$(cat pyproject.toml constraints.txt | cksum)"
  [ -x .venv/bin/python ] && [ -x .venv/bin/uv ] || create_venv
  if [ "$(cat "$stamp" 2>/dev/null)" != "$wanted" ]; then
    echo "Installing graphnest${extras:+[$extras]} into .venv" >&2
    .venv/bin/uv pip install --quiet --python .venv/bin/python --constraint constraints.txt \
      --editable ".${extras:+[$extras]}"
    echo "$wanted" >"$stamp"
  fi
  export PATH="$PWD/.venv/bin:$PATH"
}

create_venv() {
  local python
  python="$(find_python)" || exit 1
  if ! .venv/bin/python -m pip --version >/dev/null 2>&1 && ! "$python" -m venv .venv; then
    echo "Could not make .venv. On Debian and Ubuntu, install python3-venv." >&2
    exit 1
  fi
  .venv/bin/python -m pip install --quiet --disable-pip-version-check uv
}

find_python() {
  local candidate
  for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "graphnest needs Python 3.11 or newer, and none was found. Install one, or set PYTHON to its path." >&2
  return 1
}
