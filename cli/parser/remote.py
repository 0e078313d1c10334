"""The commands that control or measure a running server."""

import argparse
from pathlib import Path

from holoserve.cli.parser.common import Commands, connect, distance, laser, whole

SHAPES = ("flat_top", "disc", "ring", "line")
PATTERNS = ("grating", "lens", "vortex", "zernike", *SHAPES, "dots", "ramp", "stripes", "f", "black", "idle")
PATTERN_OPTIONS = {  # each one's type, the patterns that have it, and its meaning
    "period_px": (float, ("grating", "stripes"), "default: 16"),
    "angle_deg": (float, ("grating",), "0, the default, sends the light right, and 90 down"),
    "dioptres": (float, ("lens",), "1, the default, converges at 1 m"),
    "charge": (int, ("vortex",), "default: 1"),
    "noll": (int, ("zernike",), "the term's index; 4, the default, is defocus"),
    "radians": (float, ("zernike",), "RMS; default: 1"),
    "count": (int, ("dots",), "across the shorter side; default: 8"),
    "level": (int, ("stripes",), "which takes turns with level 0; default: 128"),
    "size_deg": (float, SHAPES, "the width, diameter or length; default: 0.1"),
    "height_deg": (float, ("flat_top",), "default: its width"),
    "thickness_deg": (float, ("ring",), "default: as thin as can be"),
    "turn_deg": (float, ("flat_top", "line"), "from the right towards down; default: 0"),
    "beam_mm": (float, SHAPES, "the Gaussian beam's 1/e^2 diameter; default: the measured beam"),
}
PROCEDURES = {
    "settling": "measure the time until a frame's light is steady",
    "response": "measure the phase of each grey level",
    "wavefront": "measure the aberration, as Zernike terms",
    "mapping": "measure where each angle lands on the camera",
    "crosstalk": "measure how far a pixel's phase leaks",
    "model": "measure the whole panel and the iris, with a camera behind the iris",
}
CAMERA_HELP = "opencv[:INDEX], slmsuite:MODULE.CLASS[:SERIAL], python:MODULE:FACTORY, simulated or simulated:image"


def _add_calibrate(commands: Commands) -> None:
    summary = "measure a running server's panel with a camera, or load a calibration"
    procedures = commands.subparsers.add_parser("calibrate", help=summary, description=summary).add_subparsers(
        required=True, dest="procedure", metavar="WHAT"
    )
    for name, summary in PROCEDURES.items():
        sub = procedures.add_parser(name, help=summary, description=summary, parents=[connect, laser])
        sub.set_defaults(target="calibration.measuring:calibrate")
        sub.add_argument(
            "-o", "--output", type=Path, metavar="FILE.json", help="the result (default: a new name, with the time)"
        )
        detector = sub.add_mutually_exclusive_group(required=True)
        detector.add_argument("--camera", help=CAMERA_HELP)
        if name == "response":
            detector.add_argument("--readings", type=Path, metavar="CSV", help="rows of level and power, from a meter")
            sub.add_argument(
                "--held-level",
                type=whole,
                default=0,
                metavar="L",
                help="the other stripes' level in those readings (default: 0)",
            )
        if name == "model":
            meaning = "roughly, from the panel's image to the camera (default: %(default)s)"
            sub.add_argument("--distance-mm", type=distance, default=10.0, metavar="Z", help=meaning)
        if name == "wavefront":
            sub.add_argument(
                "--order",
                type=int,
                choices=range(2, 11),
                default=5,
                metavar="N",
                help="the highest radial order (default: 5)",
            )
    summary = "put a measurement, a model, a table or a flatness map in force"
    load = procedures.add_parser("load", help=summary, description=summary, parents=[connect, laser])
    load.set_defaults(target="calibration.applying:load")
    load.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a measurement's .json, or a model's .npz")
    load.add_argument("--lut", type=Path, metavar="CSV", help="rows of grey level and radians")
    load.add_argument("--wavefront", type=Path, metavar="FILE", help="a flatness map: BMP, PNG, NPY or Santec's CSV")


def pattern_names(text: str) -> str:
    if stray := [name for name in text.lower().split("+") if name not in PATTERNS]:
        raise argparse.ArgumentTypeError(f"{stray[0]!r} is not one of {', '.join(PATTERNS)}")
    return text.lower()


def add_pattern_options(parser: argparse._ActionsContainer, patterns: tuple[str, ...] = PATTERNS) -> None:
    for key, (convert, names, meaning) in PATTERN_OPTIONS.items():
        if set(names) & set(patterns):
            option = f"--{key.replace('_', '-')}"
            parser.add_argument(option, type=convert, metavar="N", help=f"{', '.join(names)}: {meaning}")


def add_commands(commands: Commands) -> None:
    pattern = commands.add(
        "patterns:pattern", "show an alignment pattern or a shaped beam on a running server", connect
    )
    pattern.add_argument("name", type=pattern_names, help=f"{', '.join(PATTERNS)}; phases add up, as in vortex+lens")
    add_pattern_options(pattern)
    commands.add("remote:blank", "show black on a running server, until the next frame", connect)
    commands.add("remote:stop", "show black on a running server, and refuse all frames until `resume`", connect)
    commands.add("remote:resume", "take frames again after `stop`", connect)
    configure = commands.add("remote:configure", "change a running server's rig, and redraw its frame", connect)
    configure.add_argument(
        "settings", nargs="+", metavar="SECTION.KEY=VALUE", help="keys of the rig, with values as in TOML"
    )
    configure.add_argument("--laser", choices=("red", "green", "blue"), help="each value is for this laser alone")
    configure.add_argument("--no-redraw", dest="redraw", action="store_false", help="leave the frame on the panel")
    commands.add("remote:save", "write a running server's settings to its rig file", connect)
    commands.add("watch:watch", "show a running server's phase and simulated light", connect)
    _add_calibrate(commands)
    capture = commands.add(
        "calibration.measuring:capture", "save what a camera sees of the panel's frame", connect, laser
    )
    capture.add_argument("--camera", required=True, help=CAMERA_HELP)
    capture.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.png", help="the picture to write")
    capture.add_argument("--linear", action="store_true", help="write 16-bit linear light, as the camera gave it")
    status = commands.add("remote:status", "print a running server's health; piped, all of its status as JSON", connect)
    status.add_argument("--json", action="store_true", help="print JSON on a terminal too")
