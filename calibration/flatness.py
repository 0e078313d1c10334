"""Flatness maps: the phase to add at each pixel, as vendors and labs save it."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from holoserve.calibration.tables import read_table
from holoserve.calibration.video import VideoSignal
from holoserve.optics.beam import Shape
from holoserve.optics.levels import TURN, Floats, to_steps
from holoserve.protocol.arrays import as_array, check_phase
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

PICTURE_TURN, SANTEC_TURN = 256, 1024
ALIKE = 0.05  # of a map's range: jumps that differ by less are the same jump


@dataclass(frozen=True, eq=False)
class Flatness:
    steps: Tensor  # (H, W), as the video signal lies
    in_levels: bool = False  # a vendor's map adds grey, so its phase has the sign of the panel's response
    early_wrap: tuple[int, int] | None = None  # the grey at which such a map wraps, and the more that its form allows

    @classmethod
    def of_radians(cls, radians: NDArray[Any], panel: Shape) -> Flatness:
        """Raises ValueError."""
        if radians.dtype.kind != "f":
            raise ValueError(f"it holds {radians.dtype}, not radians as floats")
        if radians.shape != panel:
            raise ValueError(f"it is {radians.shape}, and the panel is {panel}")
        if not np.isfinite(as_array(radians, "phase")).all():
            raise ValueError("it holds NaN or infinity")
        check_phase(float(np.abs(radians).max()), np.promote_types(radians.dtype, np.float32).name)
        return cls(to_steps(torch.from_numpy(np.array(radians, np.float64, order="C"))))

    @cached_property
    def name(self) -> str:
        """For its file, from its content."""
        return f"wavefront-{hashlib.sha256(self.steps.numpy().data).hexdigest()[:12]}.npy"

    def radians(self, sign: int = 1) -> Floats:
        return (self.steps * sign * (math.tau / TURN)).numpy()

    def write(self, path: Path) -> None:
        with replacing(path) as scratch:
            np.save(scratch, self.radians())


def _is_smooth(values: NDArray[np.float64]) -> bool:
    return all(np.median(np.abs(np.diff(values, 2, axis))) < ALIKE * np.ptp(values) for axis in (0, 1))


def _wrap(values: NDArray[np.float64]) -> float | None:
    """How far a smooth map falls back where it wraps, if it does."""
    span, found = np.ptp(values), []
    # The edge of a pupil is no wrap. Beyond it one value stands alone, with few that are nearly the same.
    counts = np.bincount(bins := np.rint((values - values.min()) * (200 / span)).astype(int).ravel())
    alone = counts > 0.02 * values.size + 5 * (np.convolve(counts, np.ones(11), "same") - counts)
    inside = np.where(alone[bins].reshape(values.shape), np.nan, values)
    for lines in inside, inside.T:
        slopes = np.diff(lines)
        before, here, after = slopes[:, :-2], slopes[:, 1:-1], slopes[:, 2:]
        lone = (np.abs(here) > span / 2) & (np.abs(before) < span / 2) & (np.abs(after) < span / 2)
        found.append(np.abs(here - (before + after) / 2)[lone])
    jumps = np.concatenate(found)
    if not len(whole := jumps[jumps > 0.9 * span]):
        return None
    wrap = float(np.median(whole))
    return wrap if np.mean(np.abs(jumps - wrap) < ALIKE * span) > 1 / 3 else None


def _of_grey(grey: NDArray[np.float64], usual: int, panel: Shape) -> Flatness:
    """Most maps wrap at the `usual` level for their form, but some at their panel's own level for 2 pi."""
    turn, flatness = usual, Flatness.of_radians(grey * (math.tau / usual), panel)
    if usual / 8 < (span := int(np.ptp(grey))) < 0.99 * usual:
        if not _is_smooth(grey):
            raise ValueError(f"its grey stops at {grey.max():.0f}, and it is too rough to show which level is 2 pi")
        turn = max(round(_wrap(grey) or usual), span + 1)
    if turn >= 0.99 * usual:
        return Flatness(flatness.steps, True)
    return Flatness(Flatness.of_radians(grey * (math.tau / turn), panel).steps, True, (turn, usual))


def _of_array(path: Path, panel: Shape) -> Flatness:
    with path.open("rb") as file:
        flatness = Flatness.of_radians(stored := np.lib.format.read_array(file, allow_pickle=False), panel)
    wrap = _is_smooth(values := stored.astype(float)) and _wrap(values)
    if wrap and not any(math.isclose(wrap, turns * math.tau, rel_tol=ALIKE) for turns in (1, 2)):
        raise ValueError(f"it wraps at {wrap:.3g}, so it doesn't hold radians")
    return flatness


def _picture_grey(path: Path, panel: Shape, signal: VideoSignal) -> NDArray[np.float64]:
    with Image.open(path, formats=["BMP", "PNG"]) as image:
        if image.mode not in ("L", "P", "RGB", "RGBA", "LA"):
            raise ValueError("it doesn't have 8 bits, so its level for 2 pi is unknown")
        colours = np.asarray(image.convert("RGBA"))
    if (colours[..., :3] != colours[..., :1]).any() or (colours[..., 3] != 255).any():
        raise ValueError("it isn't opaque grey")
    top, left = signal.corner
    window = np.s_[top : top + panel[0], left : left + panel[1]] if colours.shape[:2] == signal.shape else ...
    return np.array(colours[..., 0][window], float)


def _santec_grey(path: Path, panel: Shape) -> NDArray[np.float64]:
    rows = read_table(path, f"a row's number and {panel[1]} levels", (panel[1], panel[1] + 1)).rows
    if len(rows) > panel[0] and (np.diff(rows[0][1:]) == 1).all():  # a header of column numbers
        del rows[0]
    if len({len(row) for row in rows}) != 1:
        raise ValueError("its rows differ in length, or it has none")
    table = np.array(rows)
    if table.shape[1] == panel[1] or (np.diff(table[:, 0]) != 1).any():
        raise ValueError(f"its rows must be numbered in order, and have {panel[1]} levels after that")
    if (table % 1).any() or not 0 <= table[:, 1:].min() <= table[:, 1:].max() < SANTEC_TURN:
        raise ValueError(f"it must hold whole numbers from 0 to {SANTEC_TURN - 1}")
    return table[:, 1:]


def read_flatness(path: Path, panel: Shape, signal: VideoSignal) -> Flatness:
    try:
        match path.suffix.lower():
            case ".csv":
                return _of_grey(_santec_grey(path, panel), SANTEC_TURN, panel)
            case ".bmp" | ".png":
                return _of_grey(_picture_grey(path, panel, signal), PICTURE_TURN, panel)
        return _of_array(path, panel)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        remedy = "Give an 8-bit grey BMP or PNG, Santec's CSV, or radians saved by numpy.save."
        raise HoloserveError("bad_calibration", f"Can't use the wavefront {path}: {error}. {remedy}") from None
