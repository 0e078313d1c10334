"""The commands that control or measure a running server."""

from pathlib import Path

from holoserve.cli.parser.common import Commands, connect, distance, laser, whole

PATTERNS = ("grating", "lens", "vortex", "zernike", "dots", "ramp", "stripes", "f", "black", "idle")
PATTERN_OPTIONS = {  # each one's type, the patterns that have it, and its meaning
    "period_px": (float, ("grating", "stripes"), "default: 16"),
    "angle_deg": (float, ("grating",), "0, the default, sends the light right, and 90 down"),
    "dioptres": (float, ("lens",), "1, the default, converges at 1 m"),
    "charge": (int, ("vortex",), "default: 1"),
    "noll": (int, ("zernike",), "the term's index; 4, the default, is defocus"),
    "radians": (float, ("zernike",), "RMS; default: 1"),
    "count": (int, ("dots",), "across the shorter side; default: 8"),
    "level": (int, ("stripes",), "which takes turns with level 0; default: 128"),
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
        sub.add_argument("-o", "--output", type=Path, metavar="FILE.json", help="default: a new name, with the time")
        detector = sub.add_mutually_exclusive_group(required=True)
        detector.add_argument("--camera", help=CAMERA_HELP)
        if name == "response":
            detector.add_argument("--readings", type=Path, metavar="CSV", help="rows of level and power, from a meter")
            sub.add_argument("--held-level", type=whole, default=0, metavar="L", help="in those readings (default: 0)")
        if name == "model":
            meaning = "roughly, from the panel's image to the camera (default: %(default)s)"
            sub.add_argument("--distance-mm", type=distance, default=10.0, metavar="Z", help=meaning)
        if name == "wavefront":
            sub.add_argument(
                "--order", type=int, choices=range(2, 11), default=5, metavar="N", help="radial (default: 5)"
            )
    summary = "put a measurement, a model, a table or a flatness map in force"
    load = procedures.add_parser("load", help=summary, description=summary, parents=[connect, laser])
    load.set_defaults(target="calibration.applying:load")
    load.add_argument("file", nargs="?", type=Path, metavar="FILE", help="a measurement's .json, or a model's .npz")
    load.add_argument("--lut", type=Path, metavar="CSV", help="rows of grey level and radians")
    load.add_argument("--wavefront", type=Path, metavar="FILE", help="BMP, PNG, NPY or Santec's CSV")


def add_commands(commands: Commands) -> None:
    pattern = commands.add("remote:pattern", "show an alignment pattern on a running server", connect)
    pattern.add_argument("name", type=str.lower, choices=PATTERNS)
    for key, (convert, names, meaning) in PATTERN_OPTIONS.items():
        pattern.add_argument(
            f"--{key.replace('_', '-')}", type=convert, metavar="N", help=f"{', '.join(names)}: {meaning}"
        )
    commands.add("remote:blank", "show black on a running server, until the next frame", connect)
    commands.add("remote:stop", "show black on a running server, and refuse all frames until `resume`", connect)
    commands.add("remote:resume", "take frames again after `stop`", connect)
    configure = commands.add("remote:configure", "change a running server's rig, and redraw its frame", connect)
    configure.add_argument("settings", nargs="+", metavar="SECTION.KEY=VALUE")
    configure.add_argument("--laser", choices=("red", "green", "blue"), help="each value is for this laser alone")
    configure.add_argument("--no-redraw", dest="redraw", action="store_false", help="leave the frame on the panel")
    commands.add("remote:save", "write a running server's settings to its rig file", connect)
    commands.add("watch:watch", "show a running server's phase and simulated light", connect)
    _add_calibrate(commands)
    capture = commands.add(
        "calibration.measuring:capture", "save what a camera sees of the panel's frame", connect, laser
    )
    capture.add_argument("--camera", required=True, help=CAMERA_HELP)
    capture.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.png")
    capture.add_argument("--linear", action="store_true", help="write 16-bit linear light, as the camera gave it")
    status = commands.add("remote:status", "print a running server's health; piped, all of its status as JSON", connect)
    status.add_argument("--json", action="store_true", help="print JSON on a terminal too")
