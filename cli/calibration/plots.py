"""A figure for each measurement."""

import math
import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from holoserve.calibration.records import Record
from holoserve.cli.outputs import write_figure

Data = dict[str, Any]


def _settling(figure: Figure, data: Data) -> None:
    axes = figure.add_subplot(xlabel="Time since the receipt, ms", ylabel="Distance from the final light")
    axes.plot(data["time_ms"], data["miss"], ".", markersize=3)
    axes.axvline(data["settle_ms"], color="black", label="settle_ms")
    axes.axhline(data["tolerance"], color="grey", linestyle=":", label="tolerance")
    axes.set_xlim(0, 2.5 * data["settle_ms"])
    axes.legend()


def _response(figure: Figure, data: Data) -> None:
    axes = figure.add_subplot(1, 2, 1, xlabel="Swept level", ylabel="Light (dots), and the fit")
    for level in np.unique(data["held"]):
        held = data["held"] == level
        (line,) = axes.plot(data["swept"][held], data["fitted"][held], label=f"against {level:.0f}")
        axes.plot(data["swept"][held], data["power"][held], ".", color=line.get_color())
    axes.legend(loc="upper right")
    levels, radians = np.transpose(data["rows"])
    figure.add_subplot(1, 2, 2, xlabel="Level", ylabel="Phase / pi").plot(levels, radians / math.pi)


def _wavefront(figure: Figure, data: Data) -> None:
    for place, name in enumerate(("before", "after"), start=1):
        axes = figure.add_subplot(1, 3, place, title=f"The focus {name} (amplitude)")
        axes.imshow(np.sqrt(data[name]), "inferno", vmax=np.sqrt(data["after"].max()))
    figure.colorbar(figure.add_subplot(1, 3, 3, title="The phase to add, rad").imshow(data["phase"]), shrink=0.6)


def _mapping(figure: Figure, data: Data) -> None:
    axes = figure.add_subplot(title="All the spots, and the fit")
    axes.imshow(np.sqrt(data["frame"]), "inferno")
    axes.plot(*data["fitted"].T, "o", markerfacecolor="none", markersize=12, color="cyan")
    axes.plot(*data["zero_order_px"], "+", color="white")


def _crosstalk(figure: Figure, data: Data) -> None:
    axes = figure.add_subplot(xlabel="Swing, rad", ylabel="First orders (dots), and the fit")
    names = "a flat step", "one-pixel columns (x)", "one-pixel rows (y)"
    for name, power, fitted in zip(names, data["power"], data["fitted"], strict=True):
        (line,) = axes.plot(data["swing_rad"], fitted, label=name)
        axes.plot(data["swing_rad"], power, ".", color=line.get_color())
    axes.legend()


PLOTS = {
    "settling": _settling,
    "response": _response,
    "wavefront": _wavefront,
    "mapping": _mapping,
    "crosstalk": _crosstalk,
}


def plot(path: Path, record: Record, readings: Data) -> None:
    figure = Figure((11, 4.5), layout="constrained")
    figure.suptitle(textwrap.fill(f"{record.conditions.wavelength_nm:g} nm. {record.summary}", 120), fontsize=11)
    PLOTS[record.procedure](figure, record.results | readings)
    write_figure(path, figure)
