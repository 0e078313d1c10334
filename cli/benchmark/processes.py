"""The servers and screens that the benchmarks start, and their memory."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from holoserve.pipeline import Rig
from holoserve.pipeline.rig_file import rig_text
from holoserve.protocol.errors import HoloserveError

HOLOSERVE = (sys.executable, "-m", "holoserve.cli")


@contextlib.contextmanager
def _announcing(command: list[str], pattern: str, display: str | None = None) -> Iterator[tuple[str, int]]:
    """Yields the part of its first line that matches, and its process id."""
    environment = os.environ | ({"DISPLAY": display} if display else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            if not (process.stdout and (said := re.search(pattern, process.stdout.readline()))):
                raise HoloserveError("failed", "A process of the benchmark did not start. Its message is above.")
            yield said[1], process.pid
        finally:
            process.terminate()
            process.wait()  # with its output still open


@contextlib.contextmanager
def server(rig: Rig, *arguments: str, display: str | None = None) -> Iterator[tuple[str, int]]:
    """Yields its address and its process id."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rig.toml")).write_text(rig_text(rig), "utf-8")
        command = [*HOLOSERVE, "serve", "--rig", str(path), "--bind", "tcp://127.0.0.1:*", *arguments]
        with _announcing(command, r"ready on (\S+)", display) as started:
            yield started


@contextlib.contextmanager
def virtual_screen(rig: Rig) -> Iterator[str]:
    """Yields the name of an X display that has the rig's video mode."""
    rows, columns = rig.signal.shape
    command = ["Xvfb", "-screen", "0", f"{columns}x{rows}x24", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with _announcing(command, r"(\d+)") as (number, _):
        yield f":{number}"


def take_peak_mb(pid: int) -> int:
    """The most that was resident: on Linux since the last call, and on Windows since it began."""
    if sys.platform == "linux":
        peak_bytes = 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    else:
        memory = psutil.Process(pid).memory_info()
        peak_bytes = getattr(memory, "peak_wset", memory.rss)
    return round(peak_bytes / 1e6)
