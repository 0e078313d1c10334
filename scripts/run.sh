#!/usr/bin/env bash
# Sets up all that is missing, then runs the demo, the tests or the GPU report: scripts/run.sh demo|test|gpu [arguments]
set -euo pipefail
cd "$(dirname "$0")/.."

task=${1:-}
packages=(python3-venv libgl1 libgl1-mesa-dri libglx-mesa0 libglu1-mesa libegl1 libxrandr2 libxss1 x11-xserver-utils)
case $task in
  demo) project=. ;;
  test | gpu)
    project='.[dev]'
    packages+=(libglib2.0-0 xvfb x11-apps x11-utils xdotool xserver-xorg-video-dummy openbox)
    [[ $task == gpu ]] || packages+=(g++ cppzmq-dev octave octave-instrument-control)
    ;;
  *) echo "usage: $0 demo|test|gpu [arguments]" >&2; exit 2 ;;
esac
shift

if command -v apt-get >/dev/null; then
  installed=$(dpkg-query -W -f='${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
  if ((installed < ${#packages[@]})); then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${packages[@]}"
  fi
else
  echo "There is no apt here. If something is missing, install your system's: ${packages[*]}" >&2
fi

unset PYTHONDONTWRITEBYTECODE  # only the modules that are used get compiled, and only once
version=$(<.python-version)
if [[ ! -x .venv/bin/pip || ! -d .venv/lib/python$version ]]; then
  if ! python=$(command -v "${PYTHON:-python$version}"); then
    echo "There is no Python $version here, so uv fetches one."
    python3 -m venv build/uv && build/uv/bin/pip install -q uv
    build/uv/bin/uv python install --no-bin "$version"
    python=$(build/uv/bin/uv python find --managed-python "$version")
  fi
  "$python" -m venv --clear .venv
fi
wanted=$(cat pyproject.toml constraints.txt | cksum)
if [[ $(cat ".venv/ready-$task" 2>/dev/null) != "$wanted" ]]; then
  echo "Installing into .venv. The first time, torch takes a few minutes."
  .venv/bin/pip install -q --no-compile -c constraints.txt -e "$project"
  echo "$wanted" >".venv/ready-$task"
fi

if [[ $task == test ]]; then
  exec .venv/bin/pytest -n 3 --dist worksteal "$@"
elif [[ $task == gpu ]]; then
  exec .venv/bin/python scripts/gpu_report.py "$@"
elif [[ $# == 0 && $OSTYPE == linux* && -z ${DISPLAY:-} ]]; then
  exec .venv/bin/holoserve demo --frames 30 --save demo-pictures
else
  exec .venv/bin/holoserve demo "$@"
fi
