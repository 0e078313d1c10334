"""The command that times this machine."""

import argparse
import re
from pathlib import Path

from holoserve.cli.parser.common import Commands, number, rig, whole

BENCH_CHOICES = {
    "encoder": ("dpm", "shuffleresnet", "orap"),
    "payload": ("field", "half-field", "picture", "rgb-d", "phase", "levels"),
    "route": ("library", "eager", "shared-memory", "in-place", "tcp", "command", "window"),
}
# The manual's tables: each one's group, and the function in cli/benchmark that makes it.
TABLES = {
    "round-trips": ("speed", "speed:round_trips"),
    "library": ("speed", "speed:library"),
    "depth": ("speed", "speed:depth"),
    "routes": ("speed", "speed:routes"),
    "ways-in": ("speed", "feeds:ways_in"),
    "windows": ("speed", "feeds:windows"),
    "peers": ("speed", "peers:peers"),
    "spots": ("speed", "spot_peers:spots"),
    "starting": ("load", "load:starting"),
    "overload": ("load", "load:overload"),
    "soak": ("load", "load:soak"),
    "gpu-library": ("gpu", "speed:gpu"),
    "gpu-stream": ("gpu", "speed:gpu_stream"),
    "real-panel": ("quality", "quality:real_panel"),
    "large-model": ("quality", "quality:large_model"),
    "recovery": ("quality", "quality:recovery"),
    "encoders": ("quality", "quality:encoders"),
    "fields": ("quality", "quality:fields"),
    "shuffleresnet-paper": ("quality", "papers:shuffleresnet"),
    "orap-paper": ("quality", "papers:orap"),
}


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([0-9]+)[xX]([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1920x1080")
    return int(sides[1]), int(sides[2])


def add_commands(commands: Commands) -> None:
    bench = commands.add("bench:bench", "time each encoder, payload and route; all of it takes long", rig)
    bench.add_argument("--size", type=_size, nargs="+", metavar="WxH", help="default: the rig's, or four up to 4K")
    bench.add_argument("--colour", choices=("mono", "rgb"), nargs="+", help="default: the rig's, or both")
    bench.add_argument("--panel", choices=("ideal", "calibrated"), nargs="+", help="default: the rig's, or both")
    for option, choices in BENCH_CHOICES.items():
        bench.add_argument(f"--{option}", choices=choices, nargs="+", default=choices, help="default: all")
    bench.add_argument("--refine", type=whole, metavar="N", help="default: the rig's")
    bench.add_argument("--screen", metavar="NAME_OR_INDEX", help="for the window, in place of Xvfb; shutter the laser")
    bench.add_argument("--seconds", type=number, default=1.0, metavar="S", help="for each timing (default: 1)")
    bench.add_argument("--json", type=Path, metavar="FILE", help="write the figures there too")
    manual = bench.add_argument_group("the manual's tables, which take only --size and --seconds of the above")
    names = [*dict.fromkeys(group for group, _ in TABLES.values()), *TABLES]
    manual.add_argument(
        "--table", choices=names, nargs="+", metavar="NAME", help=f"groups or tables: {', '.join(names)}"
    )
    manual.add_argument("--write", type=Path, metavar="FOLDER", help="put each between its markers in the pages there")
    manual.add_argument("--photos", type=Path, metavar="FOLDER", help="for the tables of quality")
    manual.add_argument("--work", type=Path, metavar="FOLDER", help="for trained networks (default: paper-models)")
