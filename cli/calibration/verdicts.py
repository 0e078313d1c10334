"""Whether a measurement has reached its pass mark, and what to check if it hasn't.

A measurement that can't be trusted at all is refused by its procedure, and never gets here.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from holoserve.calibration.procedures.model.procedure import GOOD_DB

Results = Mapping[str, Any]


class Mark(NamedTuple):
    name: str
    value: Callable[[Results], float]
    written: str  # a format for the value and for the limit
    limit: float
    is_least: bool  # or else the limit is the most that passes
    remedy: str

    def passed_by(self, results: Results) -> bool:
        return self.value(results) >= self.limit if self.is_least else self.value(results) <= self.limit

    def reading(self, results: Results) -> str:
        value, limit = self.written.format(self.value(results)), self.written.format(self.limit)
        return f"{self.name} is {value}, and the pass mark is {limit} or {'more' if self.is_least else 'less'}."


def _least(name: str, value: Callable[[Results], float], written: str, limit: float, remedy: str) -> Mark:
    return Mark(name, value, written, limit, True, remedy)


def _most(name: str, value: Callable[[Results], float], written: str, limit: float, remedy: str) -> Mark:
    return Mark(name, value, written, limit, False, remedy)


def _misfit(remedy: str) -> Mark:
    return _most("The fit's error", lambda results: results["misfit"], "{:.1%}", 0.02, remedy)


STEADY = "Check that the laser is steady, the room is dark and the bench is still."
MARKS = {
    "settling": (
        _most(
            "The settling time",
            lambda results: results["settle_ms"],
            "{:.0f} ms",
            500,
            "Check that the camera doesn't buffer frames, and that the panel has warmed up.",
        ),
        _most(
            "The flicker's range",
            lambda results: results["tolerance"],
            "{:.0%}",
            0.2,
            f"Flicker can hide the end of the settling. {STEADY} Dim the laser, for a longer exposure.",
        ),
    ),
    "response": (
        _least(
            "The stroke",
            lambda results: results["rows"][-1][1] / math.pi,
            "{:.2f} pi",
            1.9,
            "Load the vendor's table for this wavelength, or widen the controller's range. Check the polarisation.",
        ),
        _misfit(f"{STEADY} Turn the camera's gamma off."),
    ),
    "wavefront": (
        _least(
            "The estimated Strehl ratio",
            lambda results: results["strehl"],
            "{:.2f}",
            0.8,
            "Check that the beam fills the panel, and that a perfect spot would be two of the camera's pixels wide. "
            "Load the vendor's flatness map, and measure again with a higher --order.",
        ),
    ),
    "mapping": (
        _most(
            "The fit's error",
            lambda results: results["miss_px"],
            "{:.2f} px",
            1,
            "Measure the response and the wavefront first, so that the spots are small.",
        ),
    ),
    "crosstalk": (_misfit(f"Measure the response first. {STEADY}"),),
    "model": (
        _least(
            "The test picture's score",
            lambda results: results["after_db"],
            "{:.1f} dB",
            GOOD_DB,
            "Check that the iris is centred, the optics are clean, the room is dark and the camera has no gamma.",
        ),
    ),
}


def verdict(procedure: str, results: Results) -> str:
    marks = MARKS[procedure]
    if missed := [mark for mark in marks if not mark.passed_by(results)]:
        return " ".join(["NOT PASSED.", *(f"{mark.reading(results)} {mark.remedy}" for mark in missed)])
    return " ".join(["PASSED.", *(mark.reading(results) for mark in marks)])
