"""Running the manual's tables by name, and writing them between their markers."""

import logging
import platform
import re
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name

import psutil
import torch

from holoserve.cli.benchmark.payloads import rig_of
from holoserve.cli.parser.bench import TABLES
from holoserve.pipeline import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

Table = Iterator[Sequence[object]]  # the titles, then the rows

log = logging.getLogger(__name__)


def sized(options: Namespace, width: int = 1920, height: int = 1080, lasers: int = 3, name: str = "dpm") -> Rig:
    """A table's rig, at the size of `--size` if there is one."""
    width, height = options.size[0] if options.size else (width, height)
    return rig_of(width, height, lasers, name)


def title(rig: Rig) -> str:
    return f"{'RGB' if rig.shape[0] == 3 else 'Mono'} {rig.slm.width} x {rig.slm.height}"


def short(*numbers: float) -> str:
    return " / ".join(f"{one:.{2 if one < 10 else 1 if one < 100 else 0}f}" for one in numbers)


def print_row(cells: Sequence[object], *, titles: bool = False) -> str:
    print(line := f"| {' | '.join(map(str, cells))} |" + f"\n|{' --- |' * len(cells)}" * titles, flush=True)
    return line


def machine() -> str:
    listed = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else []
    cores = len(psutil.Process().cpu_affinity()) if sys.platform != "darwin" else psutil.cpu_count()
    gpu = f"{torch.cuda.get_device_name()} and " if torch.cuda.is_available() else ""
    processor = listed[0] if listed else platform.processor()
    return f"{gpu}{cores} cores of {processor}, {platform.system()}, torch {torch.__version__}"


def _markers(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- table: {name} -->\n).*?(?=<!-- )", re.DOTALL)


def _page_of(name: str, folder: Path) -> Path:
    for page in sorted(folder.glob("*.md")):
        if _markers(name).search(page.read_text("utf-8")):
            return page
    raise HoloserveError("bad_file", f"No page in {folder} has <!-- table: {name} --> and then <!-- end -->.")


def _measured(name: str, options: Namespace) -> str:
    print(f"\n## {name}\n", flush=True)
    start, rows = time.monotonic(), resolve_name(f"holoserve.cli.benchmark.{TABLES[name][1]}")(options)
    lines = [print_row(row, titles=not place) for place, row in enumerate(rows)]
    command = f"holoserve bench --table {name}" + " --photos KODAK" * (TABLES[name][0] == "quality")
    command += " --size " + " ".join(f"{width}x{height}" for width, height in options.size) if options.size else ""
    command += f" --seconds {options.seconds:g}" * (options.seconds != 1)
    print(f"\n{(caption := f'From `{command}`, on {machine()}.')} That took {time.monotonic() - start:.0f} s.")
    return "\n".join([*lines, "", caption, ""])


def run_tables(options: Namespace) -> None:
    """A table that fails leaves its page as it was, and the others go on."""
    names = [name for wanted in options.table for name, (group, _) in TABLES.items() if wanted in (name, group)]
    if options.photos is None and any(TABLES[name][0] == "quality" for name in names):
        raise HoloserveError("bad_request", "The tables of quality need --photos FOLDER.")
    pages, failed = {name: options.write and _page_of(name, options.write) for name in names}, []
    for name, page in pages.items():
        try:
            table = _measured(name, options)
        except Exception as error:
            log.error("%s: %s", name, error, exc_info=not isinstance(error, HoloserveError | OSError | ImportError))
            failed.append(name)
            continue
        if page:
            before, after = _markers(name).split(page.read_text("utf-8"), 1)
            with replacing(page) as scratch:
                scratch.write_text(before + table + after, "utf-8", newline="\n")
    if failed:
        raise HoloserveError("failed", f"These tables failed, for the causes above: {', '.join(failed)}.")
