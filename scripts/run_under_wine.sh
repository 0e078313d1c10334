#!/usr/bin/env bash
# Runs the tests with Windows' Python under Wine: scripts/run_under_wine.sh [pytest's arguments]
# It needs Debian's wine, wine64, xvfb, xauth and openbox, and micromamba. It installs the rest in the cache folder.
set -euo pipefail
cd "$(dirname "$0")/.."

for program in wine xvfb-run openbox micromamba; do
  command -v $program >/dev/null || { echo "Install $program first." >&2; exit 2; }
done
home=${XDG_CACHE_HOME:-$HOME/.cache}/holoserve-wine
python=$home/python
site=$python/Lib/site-packages

# Wine's own C and C++ runtimes lack parts that torch needs, so those that come with Python go first.
native=ucrtbase,msvcp140,msvcp140_1,msvcp140_2,msvcp140_atomic_wait,vcruntime140,vcruntime140_1,concrt140,vcomp140
export WINEPREFIX=$home/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;$native=n,b"
export WINEPATH="Z:$python;Z:$python/Library/bin" KMP_AFFINITY=disabled NUMBA_CACHE_DIR=Z:$home/kernels
unset PYTHONPATH PYTHONDONTWRITEBYTECODE  # compiling torch anew would slow every server that a test starts

[[ -f $python/python.exe ]] || micromamba create -qy -p "$python" --platform win-64 -c conda-forge python="$(<.python-version)"
[[ -d $WINEPREFIX ]] || xvfb-run -a wine winecfg -v win10

wanted=$(cat pyproject.toml constraints.txt | cksum)
if [[ $(cat "$home/ready" 2>/dev/null) != "$wanted" ]]; then
  [[ -x $home/tools/bin/uv ]] || { python3 -m venv "$home/tools" && "$home/tools/bin/pip" install -q uv; }
  # Unlike pip, uv judges each requirement's markers by the target.
  "$home/tools/bin/uv" pip install -q --python "$home/tools" --python-platform windows --python-version "$(<.python-version)" \
    --only-binary :all: --target "$site" -c constraints.txt -r pyproject.toml \
    --extra train --extra evaluate --extra opencv --extra slmsuite --extra video --extra matlab \
    check-jsonschema hdf5storage hypothesis pytest pytest-timeout pytest-xdist torchoptics
  echo "$wanted" >"$home/ready"
fi

# This checkout stands in for an installed holoserve. Python would abort in Wine's WMI, and it has no CopyFile2.
mkdir -p "$home/source/holoserve.dist-info"
ln -sfn "$PWD" "$home/source/holoserve"
printf 'Name: holoserve\nVersion: %s\n' "$(sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)" \
  >"$home/source/holoserve.dist-info/METADATA"
printf 'Z:%s\nimport sys, _winapi; sys.modules["_wmi"] = None; del _winapi.CopyFile2\n' "$home/source" \
  >"$site/holoserve.pth"

# The tests of installing and of Docker are left out. The pipe gives Python streams that Wine can hand on.
xvfb-run -a -s "-screen 0 640x480x24" sh -c 'openbox & exec "$@"' - \
  wine "$python/python.exe" -m pytest -n 2 --dist loadfile --timeout 900 -p no:cacheprovider \
  --ignore tests/test_install.py --ignore tests/test_docker.py "$@" </dev/null 2>&1 | cat
