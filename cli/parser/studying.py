"""The commands that simulate, score and train, with no server."""

from pathlib import Path

from holoserve.cli.parser.common import Commands, distance, positive, rig_file


def add_commands(commands: Commands) -> None:
    simulate = commands.add("encode:simulate", "reconstruct the light of a saved phase map", rig_file)
    simulate.add_argument("file", type=Path, metavar="FILE", help="a picture of levels, .npy, .npz or .mat")
    simulate.add_argument("--variable", metavar="NAME", help="which of the file's arrays")
    simulate.add_argument(
        "-o", "--output", type=Path, required=True, metavar="OUT", help=".png; for a stack, a folder or .npy"
    )
    simulate.add_argument(
        "--as", dest="kind", choices=("levels", "phase"), default="levels", help="what the file holds (default: levels)"
    )
    focus = simulate.add_mutually_exclusive_group()
    focus.add_argument(
        "--distance-mm",
        type=distance,
        default=10,
        metavar="Z",
        help="where the light is in focus (default: %(default)s)",
    )
    focus.add_argument("--stack", type=distance, nargs=3, metavar=("FROM", "TO", "COUNT"), help="a focal stack, in mm")

    train = commands.add("train:train", "train ShuffleResnet; the same command again resumes")
    train.add_argument("folder", nargs="?", type=Path, metavar="FOLDER", help="pictures (default: generated scenes)")
    train.add_argument(
        "-o", "--output", type=Path, required=True, metavar="CHECKPOINT", help="the file to write or resume"
    )
    optics = train.add_mutually_exclusive_group()
    optics.add_argument("--iris", type=float, default=0.7, help="the widest that it will serve (default: %(default)s)")
    optics.add_argument("--rig", type=Path, metavar="FILE", help="train for its iris and its panel")
    train.add_argument("--laser", choices=("red", "green", "blue"), help="of that rig, if it has three")
    train.add_argument(
        "--recipe", help="ours, panel, paper, paper-unet or paper-no-shuffle (default: ours, or panel for a real one)"
    )
    train.add_argument("--steps", type=positive, help="default: the recipe's own; more extend a finished run")
    train.add_argument("--from-shipped", action="store_true", help="start from the shipped weights")
    train.add_argument("--batch", type=positive, metavar="N", help="crops a step, for each process (default: 8)")
    train.add_argument(
        "--stages", type=positive, metavar="N", help="of our network (default: 6, or 3 for a real panel)"
    )
    train.add_argument("--seed", type=int, default=0, help="for the weights and the scenes (default: %(default)s)")
    train.add_argument("--efficiency-weight", type=float, metavar="BETA", help="of the paper's loss (default: 0.2)")
    train.add_argument("--reconstruction-weight", type=float, metavar="GAMMA", help="of the paper's loss (default: 1)")
    export = commands.add("train:export", "write a trained network as ONNX")
    export.add_argument("checkpoint", type=Path, metavar="CHECKPOINT", help="a file from `holoserve train`")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.onnx", help="the file to write")

    orap = commands.add("orap:orap", "optimise ORAP masks for a rig")
    orap.add_argument("--rig", type=Path, metavar="FILE", help="the rig file (default: an ideal RGB 1080p panel)")
    orap.add_argument("-o", "--output", type=Path, required=True, metavar="MASKS.npz", help="the file to write")
    orap.add_argument("--method", default="pictures", help="pictures (the default), gs, mse, psnr, correlation or ssim")
    orap.add_argument("--iterations", type=positive, default=50, help="of the optimisation (default: %(default)s)")
    orap.add_argument("--support", type=positive, nargs=2, metavar=("W", "H"), help="centred (default: the layout's)")
    orap.add_argument("--count", type=positive, metavar="N", help="masks for each laser (default: the rig's cycle)")

    evaluate = commands.add("evaluate:evaluate", "compare the encoders on a folder of pictures")
    evaluate.add_argument("folder", type=Path, metavar="FOLDER", help="the pictures")
    evaluate.add_argument("--rig", type=Path, metavar="FILE", help="default: an ideal RGB panel of 768 x 512")
    evaluate.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("evaluation"),
        help="the folder for the results (default: %(default)s)",
    )
    evaluate.add_argument(
        "--distance-mm", type=float, default=10, metavar="Z", help="where the light is in focus (default: %(default)s)"
    )
    evaluate.add_argument("--count", type=positive, metavar="N", help="use only the first N pictures")
    evaluate.add_argument(
        "--model", type=Path, nargs="+", default=[], metavar="FILE", help="ONNX encoders to score too"
    )
    evaluate.add_argument("--depth", type=Path, metavar="FOLDER", help="a depth map for each picture, with its name")
    evaluate.add_argument("--depth-variable", metavar="NAME", help="which of each map's arrays or channels")
    evaluate.add_argument(
        "--depth-range",
        type=distance,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="the depths of a map's black and white, in mm",
    )
    evaluate.add_argument(
        "--depth-limits", type=float, nargs=2, metavar=("LOW", "HIGH"), help="black's and white's values"
    )
