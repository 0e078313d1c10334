"""The figures of holoserve evaluate."""

from pathlib import Path

from matplotlib.figure import Figure

from holoserve.cli.outputs import write_figure
from holoserve.optics.pictures import linear_to_picture
from holoserve.pipeline.evaluation.comparison import Result
from holoserve.pipeline.evaluation.scoring import Scores

CROP_SHARE = 1 / 3


def plot_crops(path: Path, label: str, result: Result) -> None:
    """The middle of the picture, and the same part of each encoder's light."""
    tiles = {"the picture": result.picture}
    for name, outcome in result.outcomes.items():
        tiles[f"{name}\n{outcome.scores['intensity_psnr_db']:.1f} dB"] = outcome.intensity
    figure = Figure((15, 2.6 * (rows := -(-len(tiles) // 5))), layout="constrained")
    figure.suptitle(label, parse_math=False)
    for place, (title, light) in enumerate(tiles.items(), start=1):
        top, left = (round(length * (1 - CROP_SHARE) / 2) for length in light.shape[1:])
        axes = figure.add_subplot(rows, 5, place)
        axes.imshow(linear_to_picture(light[:, top:-top, left:-left]), interpolation="nearest")
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_axis_off()
    write_figure(path, figure)


def plot_brightness(path: Path, curves: dict[str, list[Scores]], plain_efficiency: float) -> None:
    figure = Figure((7.5, 4.5), layout="constrained")
    axes = figure.add_subplot(xlabel="Light, over that of plain double phase", ylabel="In-band field PSNR, dB")
    for name, points in curves.items():
        light = [point["efficiency"] / plain_efficiency for point in points]
        axes.plot(light, [point["field_psnr_db"] for point in points], "o-", label=name)
    axes.grid(alpha=0.3)
    for label in axes.legend().get_texts():
        label.set_parse_math(False)
    write_figure(path, figure)
