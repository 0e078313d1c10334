"""Parses the command line. Each command is imported on use, so that the light ones start at once."""

import argparse
import logging
import os
import re
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_ADDRESS, Kind, Wait
from holoserve.server.displays import DISPLAYS

EXTRAS = {"onnxscript": "train", "torchmetrics": "evaluate", "matplotlib": "evaluate"}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not 0 < float(text) <= 600:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to 600")
    return float(text)


def _full_scale(text: str) -> float | str:
    try:
        return text if text in ("auto", "smooth") else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not auto, smooth or a number") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("holoserve", description="A display server for phase-only light modulators.")
    parser.add_argument("--version", action="version", version=version("holoserve"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(target: str, summary: str, *parents: argparse.ArgumentParser) -> argparse.ArgumentParser:
        sub = commands.add_parser(target.split(":")[1], help=summary, description=summary, parents=parents)
        sub.set_defaults(target=target)
        return sub

    rig, connect, source = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    rig.add_argument(
        "--rig", type=Path, metavar="FILE", help="the bench's rig file (default: an ideal RGB 1080p panel)"
    )
    rig.add_argument("--backend", choices=("auto", "cpu", "cuda", "tensorrt"), default="auto")
    connect.add_argument("--connect", default=DEFAULT_ADDRESS, metavar="ADDRESS", help="default: %(default)s")
    connect.add_argument("--timeout-s", type=_positive, default=10, metavar="S", help="default: %(default)s")
    source.add_argument("file", type=Path, metavar="FILE", help="a picture, or an array saved by numpy.save")
    source.add_argument("--as", dest="kind", choices=get_args(Kind), help="what the file holds")
    source.add_argument("--distance-mm", type=float, metavar="Z", help="where a picture is in focus (default: 10)")
    source.add_argument("--full-scale", type=_full_scale, metavar="A", help="the amplitude that gets all the light")

    demo = command("demo:demo", "stream an animated scene with depth into the mock window")
    demo.add_argument("--frames", type=_positive, metavar="N", help="stop after N frames")
    demo.add_argument("--save", type=Path, metavar="FOLDER", help="write each frame's scene, phase and light as PNG")
    demo.add_argument("--display", choices=("mock", "none"), help="default: mock, or none if saving with no screen")

    serve = command("serve:serve", "run the server", rig)
    serve.add_argument("--display", choices=DISPLAYS, default="mock", help="default: %(default)s")
    serve.add_argument("--screen", metavar="NAME_OR_INDEX", help="the panel, as `holoserve screens` lists it")
    serve.add_argument("--bind", default=DEFAULT_ADDRESS, metavar="ADDRESS", help="default: %(default)s")
    serve.add_argument("--trusted-network", action="store_true", help="allow an address beyond loopback")

    send = command("remote:send", "show a file on a running server", source, connect)
    send.add_argument("--wait", choices=get_args(Wait), default="presented", help="default: %(default)s")
    encode = command("encode:encode", "turn a file into grey levels, with no server", source, rig)
    encode.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help=".npy, .png or .bmp")
    command("screens:screens", "list the screens")
    command("remote:status", "print a running server's status as JSON", connect)

    bench = command("bench:bench", "time the encoders on the device, and streams through a server", rig)
    bench.add_argument("--screen", metavar="NAME_OR_INDEX", help="count missed refreshes there; shutter the laser")
    bench.add_argument("--seconds", type=_seconds, default=1.0, metavar="S", help="for each row (default: %(default)s)")
    bench.add_argument("--json", type=Path, metavar="FILE", help="write the figures there too")

    train = command("train:train", "train ShuffleResnet; the same command again resumes")
    train.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="pictures (default: generated scenes)")
    train.add_argument("-o", "--output", type=Path, required=True, metavar="CHECKPOINT")
    train.add_argument("--iris", type=float, default=0.7, help="the widest that it will serve (default: %(default)s)")
    train.add_argument("--recipe", default="ours", help="ours (the default), paper, paper-unet or paper-no-shuffle")
    train.add_argument("--steps", type=_positive, help="default: the recipe's own")
    train.add_argument("--batch", type=_positive, metavar="N", help="crops a step, for each process (default: 8)")
    train.add_argument("--stages", type=_positive, metavar="N", help="of our network (default: 6)")
    train.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    train.add_argument("--efficiency-weight", type=float, metavar="BETA", help="of the paper's loss (default: 0.2)")
    train.add_argument("--reconstruction-weight", type=float, metavar="GAMMA", help="of the paper's loss (default: 1)")
    export = command("train:export", "write a trained network as ONNX")
    export.add_argument("checkpoint", type=Path, metavar="CHECKPOINT")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.onnx")

    orap = command("orap:orap", "optimise ORAP masks for a rig")
    orap.add_argument("--rig", type=Path, metavar="FILE")
    orap.add_argument("-o", "--output", type=Path, required=True, metavar="MASKS.npz")
    orap.add_argument("--method", default="pictures", help="pictures (the default), gs, mse, psnr, correlation or ssim")
    orap.add_argument("--iterations", type=_positive, default=50, help="default: %(default)s")
    orap.add_argument("--support", type=_positive, nargs=2, metavar=("W", "H"), help="centred (default: the layout's)")
    orap.add_argument("--count", type=_positive, metavar="N", help="masks for each laser (default: the rig's cycle)")

    evaluate = command("evaluate:evaluate", "compare the encoders on a folder of pictures")
    evaluate.add_argument("folder", type=Path, metavar="FOLDER")
    evaluate.add_argument("--rig", type=Path, metavar="FILE", help="default: an ideal RGB panel of 768 x 512")
    evaluate.add_argument("-o", "--output", type=Path, default=Path("evaluation"), help="default: %(default)s")
    evaluate.add_argument("--distance-mm", type=float, default=10, metavar="Z", help="default: %(default)s")
    evaluate.add_argument("--count", type=_positive, metavar="N", help="use only the first N pictures")
    return parser


def main() -> int:
    options = _parser().parse_args()
    # Read when torch loads. Its idle threads would otherwise spin on the cores that the next stage needs.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("holoserve").setLevel(logging.INFO)
    try:
        resolve_name(f"holoserve.cli.{options.target}")(options)
    except (HoloserveError, OSError) as error:
        print(f"holoserve: {error}", file=sys.stderr)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in EXTRAS:
            raise
        remedy = f'In the checkout, run: pip install ".[{EXTRAS[error.name]}]"'
        print(f"holoserve: This command needs {error.name}. {remedy}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
