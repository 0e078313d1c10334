#!/usr/bin/env bash
# ruff on all code; strict mypy and the import rules on the source. Run `scripts/run.sh test` first.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD
PATH=$root/.venv/bin:$PATH

ruff check .
ruff format --check .

# The checkers can't follow an editable install, so show them the folders under their installed name.
rm -rf build/namespace
mkdir -p build/namespace/holoserve
for marker in */__init__.py; do
  ln -s "$root/${marker%/*}" build/namespace/holoserve/
done
cd build/namespace
mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p holoserve
lint-imports --no-cache --no-logo "$root/pyproject.toml"
