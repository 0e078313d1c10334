"""A panel's phase for each grey level: reading the table, and inverting it."""

import csv
import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from holoserve.optics.levels import TABLE_SIZE, Levels
from holoserve.protocol.errors import HoloserveError

Response = NDArray[np.float64]  # (256,) radians; NaN for a level outside the table

LARGEST_DIP = 1.0  # radians; more than measuring noise


def _numbers(line: str) -> list[float]:
    delimiter = next((mark for mark in ";\t," if mark in line), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [float(cell.replace(",", ".")) for cell in cells if cell.strip()]


def _rows(text: str) -> list[list[float]]:
    rows: list[list[float]] = []
    for number, line in enumerate(text.splitlines(), start=1):
        try:
            row = _numbers(line.partition("#")[0].strip())
        except ValueError:
            if not rows and not line.lstrip("\"' \t")[:1].isdigit():
                continue  # a title or a header
            row = [math.nan]
        if row and (len(row) != 2 or not all(map(math.isfinite, row))):
            raise ValueError(f"line {number} is {line[:60]!r}, not a grey level and a phase")
        if row:
            rows.append(row)
    return rows


def _response(rows: list[list[float]]) -> Response:
    if len(rows) < 2:
        raise ValueError("it has fewer than two rows of numbers")
    levels, phases = np.array(sorted(rows)).T
    if levels[0] < 0 or levels[-1] > 255 or (levels % 1).any() or (np.diff(levels) == 0).any():
        raise ValueError("its first column must hold whole grey levels from 0 to 255, each once")
    span = np.ptp(phases)
    if not math.pi <= span <= 8 * math.pi:
        raise ValueError(f"its phases span {span:.3g}, so they aren't radians (degrees, waves or drive voltages?)")
    rising = phases * np.sign(phases[-1] - phases[0] or 1)
    dips = np.maximum.accumulate(rising) - rising
    if dips.max() > LARGEST_DIP:
        raise ValueError(f"its phase jumps back at level {levels[dips.argmax()]:.0f}; unwrap it")
    response: Response = np.interp(np.arange(256), levels, phases - phases.min(), left=np.nan, right=np.nan)
    return response


def read_response(path: Path) -> Response:
    """Phase is counted from the table's lowest, since a constant changes no light."""
    try:
        return _response(_rows(path.read_text("utf-8-sig")))
    except (OSError, ValueError, csv.Error) as error:
        remedy = "Save it as UTF-8 CSV, in rows of grey level and phase in radians."
        raise HoloserveError("bad_calibration", f"Can't use the table {path}: {error}. {remedy}") from None


def invert(response: Response) -> Levels:
    """The nearest level for each slice of a turn, from the first turn of the stroke, so that it wraps only once."""
    wanted = (np.arange(TABLE_SIZE) + 0.5) * (math.tau / TABLE_SIZE)
    miss = np.abs(np.angle(np.exp(1j * (wanted[:, None] - response))))
    levels: Levels = np.where(response < math.tau, miss, np.inf).argmin(axis=1).astype(np.uint8)
    return levels
