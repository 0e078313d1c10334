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


def _size(text: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"([0-9]+)[xX]([0-9]+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 1920x1080")
    return int(sides[1]), int(sides[2])


def add_commands(commands: Commands) -> None:
    bench = commands.add("bench:bench", "time each encoder, payload and route; all of it takes long", rig)
    bench.add_argument("--size", type=_size, nargs="+", metavar="WxH", help="default: the rig's, or four up to 4K")
    bench.add_argument("--colour", choices=("mono", "rgb"), nargs="+", help="default: the rig's, or both")
    for option, choices in BENCH_CHOICES.items():
        bench.add_argument(f"--{option}", choices=choices, nargs="+", default=choices, help="default: all")
    bench.add_argument("--refine", type=whole, metavar="N", help="default: the rig's")
    bench.add_argument("--screen", metavar="NAME_OR_INDEX", help="for the window, in place of Xvfb; shutter the laser")
    bench.add_argument("--seconds", type=number, default=1.0, metavar="S", help="for each timing (default: 1)")
    bench.add_argument("--json", type=Path, metavar="FILE", help="write the figures there too")
