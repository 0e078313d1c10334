"""The commands that read frames from files."""

import argparse
from pathlib import Path
from typing import Any, get_args

from holoserve.cli.parser.common import Commands, connect, number, rig
from holoserve.protocol.kinds import Kind
from holoserve.protocol.messages import Wait


def _full_scale(text: str) -> float | str:
    try:
        return text if text in ("auto", "smooth") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, smooth or a number") from None


def add_commands(commands: Commands) -> None:
    kinds = [kind for kind in get_args(Kind) if kind != "spots"]  # they have a command of their own
    source = argparse.ArgumentParser(add_help=False)
    source.add_argument("--as", dest="kind", choices=kinds, help="what the file holds")
    source.add_argument("--variable", metavar="NAME", help="which of the file's arrays, or OpenEXR layers")
    source.add_argument("--phase", type=Path, metavar="FILE", help="a phase, for which the first file is the amplitude")
    source.add_argument("--phase-variable", metavar="NAME", help="which of the phase file's arrays")
    source.add_argument("--depth", type=Path, metavar="FILE", help="a depth map for the picture")
    source.add_argument("--depth-variable", metavar="NAME", help="which of the depth map's arrays or channels")
    pair: dict[str, Any] = {"type": float, "nargs": 2}
    source.add_argument(
        "--depth-range", **pair, metavar=("BLACK", "WHITE"), help="the depths of the map's black and white"
    )
    source.add_argument("--depth-limits", **pair, metavar=("LOW", "HIGH"), help="the map's values for black and white")
    source.add_argument("--depth-unit", choices=("mm", "dioptres"), help="of the depth map (default: mm)")
    source.add_argument("--distance-mm", type=float, metavar="Z", help="where a picture is in focus (default: 10)")
    source.add_argument(
        "--full-scale", type=_full_scale, metavar="A", help="the amplitude that is white, or auto, or smooth"
    )

    send = commands.add("send:send", "show a file, a folder or a live source on a running server", source, connect)
    send.add_argument(
        "file", metavar="SOURCE", help="a file, a folder, webcam[:N], screen[:WxH+X+Y], or a stream's address"
    )
    send.add_argument(
        "--fps", type=number, metavar="N", help="frames a second (default: the source's own, or 10 for stills)"
    )
    send.add_argument("--loop", action="store_true", help="play until Ctrl-C, whatever interrupts it")
    send.add_argument("--hold-s", type=number, metavar="S", help="keep a still up this long, while any video waits")
    send.add_argument(
        "--wait",
        choices=get_args(Wait),
        default="presented",
        help="how far each frame gets before the next (default: %(default)s)",
    )
    encode = commands.add("encode:encode", "turn a file into grey levels, with no server", source, rig)
    encode.add_argument("file", type=Path, metavar="FILE", help="a picture, .npy, .npz or .mat, or a folder of them")
    encode.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help=".npy, .png or .bmp, or a folder"
    )
    encode.add_argument("--format", choices=("png", "bmp", "npy"), help="for a folder (default: png)")
    encode.add_argument("--signal", action="store_true", help="write the video signal's bytes, not the levels")
