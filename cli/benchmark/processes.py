"""The servers and screens that the benchmarks start, and their memory."""

import contextlib
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from holoserve.pipeline import Rig
from holoserve.pipeline.rig_file import rig_text
from holoserve.protocol.errors import HoloserveError

HOLOSERVE = (sys.executable, "-m", "holoserve.cli")
SHOWN_LOG_BYTES = 4000


def _listed[Item](generate: Callable[..., Iterator[Item]], *arguments: Any) -> list[Item]:
    return list(generate(*arguments))


def apart[Item](generate: Callable[..., Iterator[Item]], *arguments: Any) -> list[Item]:
    """What it yields in a fresh process, whose memory and threads are then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_listed, generate, *arguments).result()


def output_of(*command: str | Path) -> str:
    if (said := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise HoloserveError("failed", said.stderr.strip())
    return said.stdout


@contextlib.contextmanager
def running(*command: str | Path, display: str | None = None) -> Iterator[subprocess.Popen[str]]:
    """The end of its log is shown only if the block fails."""
    environment = os.environ | ({"DISPLAY": display} if display else {})
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as process,
    ):
        try:
            yield process
        except Exception:
            log.seek(0)
            print(log.read()[-SHOWN_LOG_BYTES:].decode(errors="replace"), end="", file=sys.stderr)
            raise
        finally:
            process.terminate()
            process.communicate()


def _announced(process: subprocess.Popen[str], pattern: str) -> str:
    if not (process.stdout and (said := re.search(pattern, process.stdout.readline()))):
        raise HoloserveError("failed", "A process of the benchmark did not start. Its message is above.")
    return said[1]


@contextlib.contextmanager
def server(rig: Rig, *arguments: str, display: str | None = None) -> Iterator[tuple[str, int]]:
    """Yields its address and its process id."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rig.toml")).write_text(rig_text(rig), "utf-8")
        command = [*HOLOSERVE, "serve", "--rig", str(path), "--bind", "tcp://127.0.0.1:*", *arguments]
        with running(*command, display=display) as process:
            yield _announced(process, r"ready on (\S+)"), process.pid


@contextlib.contextmanager
def virtual_screen(shape: tuple[int, int], *arguments: str) -> Iterator[str]:
    """Yields the name of an X display with these rows and columns."""
    mode = f"{shape[1]}x{shape[0]}x24"
    with running(
        "Xvfb", "-screen", "0", mode, "-displayfd", "1", "-nolisten", "tcp", "-noreset", *arguments
    ) as process:
        yield ":" + _announced(process, r"(\d+)")


def take_peak_mb(pid: int) -> int:
    """The most that was resident: on Linux since the last call, and on Windows since it began."""
    if sys.platform == "linux":
        peak_bytes = 1024 * int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    else:
        memory = psutil.Process(pid).memory_info()
        peak_bytes = getattr(memory, "peak_wset", memory.rss)
    return round(peak_bytes / 1e6)
