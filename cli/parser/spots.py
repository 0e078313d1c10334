"""The command that shows spots."""

from pathlib import Path

from holoserve.cli.parser.common import Commands, connect, laser, positive
from holoserve.cli.parser.remote import CAMERA_HELP, SHAPES, add_pattern_options, pattern_names

ON_SPOTS = "vortex", "zernike", *SHAPES


def add_commands(commands: Commands) -> None:
    spots = commands.add("spots:spots", "show spots in the far field of a running server", connect, laser)
    source = spots.add_mutually_exclusive_group(required=True)
    meaning = "a row for each spot: x_deg, y_deg, and if wanted its power and focus_dioptres"
    source.add_argument("file", nargs="?", type=Path, metavar="FILE.csv", help=meaning)
    source.add_argument(
        "--grid", type=positive, nargs=2, metavar=("ACROSS", "DOWN"), help="a grid of so many equal spots"
    )
    spots.add_argument("--pitch-deg", type=float, metavar="D", help="of the grid (default: 0.05)")
    spots.add_argument("--centre-deg", type=float, nargs=2, metavar=("X", "Y"), help="of the grid (default: 0 0)")
    feedback = spots.add_mutually_exclusive_group()
    feedback.add_argument("--camera", help=f"even the spots out with it: {CAMERA_HELP}")
    feedback.add_argument("--measured", type=Path, metavar="CSV", help="correct them by these powers, one a line")
    spots.add_argument("--corrections", type=positive, metavar="N", help="with a camera, at most (default: 5)")
    spots.add_argument("-o", "--output", type=Path, metavar="OUT.csv", help="write the spots, with their corrections")
    every = spots.add_argument_group("a pattern for every spot")
    every.add_argument("--pattern", type=pattern_names, metavar="NAME", help=", ".join(ON_SPOTS))
    add_pattern_options(every, ON_SPOTS)
