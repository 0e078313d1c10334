"""The kinds of value and the options that several commands share."""

import argparse
import re
from pathlib import Path

from holoserve.protocol.messages import DEFAULT_ADDRESS, MAX_DISTANCE_MM


class Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self.subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, target: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """`target` is the module and the function that run the command, which has that function's name."""
        sub = self.subparsers.add_parser(target.split(":")[1], help=summary, description=summary, parents=parents)
        sub.set_defaults(target=target)
        return sub


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def number(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not 0 < float(text) <= 600:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to 600")
    return float(text)


def whole(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def distance(text: str) -> float:
    if not abs(float(text)) <= MAX_DISTANCE_MM:
        raise argparse.ArgumentTypeError(f"{text!r} is not within {MAX_DISTANCE_MM} mm")
    return float(text)


rig_file, connect, laser = (argparse.ArgumentParser(add_help=False) for _ in range(3))
rig_file.add_argument("--rig", type=Path, metavar="FILE", help="the rig file (default: an ideal RGB 1080p panel)")
rig = argparse.ArgumentParser(add_help=False, parents=[rig_file])
rig.add_argument(
    "--backend",
    choices=("auto", "cpu", "cuda", "tensorrt"),
    default="auto",
    help="what encodes the frames (default: the fastest)",
)
laser.add_argument("--laser", choices=("red", "green", "blue"), help="which of three lasers is on")
connect.add_argument("--connect", default=DEFAULT_ADDRESS, metavar="ADDRESS", help="the server (default: %(default)s)")
connect.add_argument(
    "--timeout-s", type=positive, default=10, metavar="S", help="how long to wait for a reply (default: %(default)s)"
)
connect.add_argument("--key", type=Path, metavar="FILE", help="this client's key, from `holoserve keys`")
