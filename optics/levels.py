"""Phase to grey levels, with the calibration, and back.

Phase is in steps of 1 / 65536 turn here, so that wrapping is a bit mask.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

TURN = 65536
MID_STROKE = TURN // 2  # where encoders put a field's mean phase
TABLE_SIZE = 4096
IDEAL_RESPONSE = (torch.arange(256, dtype=torch.float64) * (math.tau / 256)).float()

# uint8, or uint16 on a 10-bit panel. As tensors those are int16, for which torch has more operations.
Levels = NDArray[Any]
Floats = NDArray[np.float32]


class Quantiser(NamedTuple):
    """One laser's calibration. Either part may be empty, for a panel that is ideal in that way."""

    table: Tensor  # (TABLE_SIZE,): the level for each slice of a turn
    wavefront: Tensor  # (H, W) int16: steps to add

    @classmethod
    def ideal(cls, device: torch.device | str = "cpu") -> Quantiser:
        return cls(torch.empty(0, dtype=torch.uint8), torch.empty((0, 0), dtype=torch.int16)).to(device)

    @classmethod
    def of(cls, response: Tensor, added_rad: Tensor) -> Quantiser:
        """For a panel with this phase for each level, adding a map of radians unless that is one number."""
        table, wavefront = cls.ideal()
        if not torch.equal(response, IDEAL_RESPONSE):
            table = turn_table(response)
        return cls(table, to_steps(added_rad) if added_rad.ndim else wavefront)

    def to(self, device: torch.device | str) -> Quantiser:
        return Quantiser(self.table.to(device), self.wavefront.to(device))

    def levels(self, steps: Tensor) -> Tensor:
        """For (H, W) whole steps."""
        if self.wavefront.numel():
            steps = steps + self.wavefront
        if self.table.numel():
            return self.table[(steps & (TURN - 1)) // (TURN // TABLE_SIZE)]
        return ((steps + 128) >> 8).byte()


class Output(NamedTuple):
    """Where a kernel puts one laser's hologram."""

    levels: Tensor  # (H, W)
    quantiser: Quantiser
    fault: Tensor  # one bool, which is set if the light isn't finite


def as_levels(tensor: Tensor) -> Levels:
    """A view, if it is on the host already."""
    return tensor.cpu().numpy().view(f"u{tensor.element_size()}")


def to_steps(radians: Tensor) -> Tensor:
    """As int16, whose own wrapping is the phase's."""
    return (radians.double() / math.tau).frac_().mul_(TURN).round_().int().short()


def _as_table(levels: Tensor, response: Tensor) -> Tensor:
    return levels.to(torch.uint8 if len(response) == 256 else torch.int16)


def turn_table(response: Tensor) -> Tensor:
    """The nearest level for each slice of a turn, from the first turn of the stroke, so that it wraps only once."""
    wanted = (torch.arange(TABLE_SIZE, dtype=torch.float64) + 0.5) * (math.tau / TABLE_SIZE)
    (usable,) = torch.nonzero(response < math.tau, as_tuple=True)
    apart = (wanted[:, None] - response[usable].double() % math.tau).abs_()
    # The nearest way round a circle is the furthest from half a turn.
    return _as_table(usable[apart.sub_(math.pi).abs_().numpy().argmax(1)], response)


def stroke_table(response: Tensor, stroke: float) -> Tensor:
    """The nearest level for each of TABLE_SIZE phases from 0 to `stroke`, with no wrap."""
    miss = (torch.linspace(0, stroke, TABLE_SIZE)[:, None] - response).abs()
    return _as_table(miss.nan_to_num(math.inf).argmin(1), response)


def driven_levels(drive: Tensor, table: Tensor, half_stroke: float) -> Tensor:
    """For radians from mid-stroke, through a `stroke_table`. They are clamped to the stroke."""
    return table[(drive * ((TABLE_SIZE - 1) / 2 / half_stroke) + TABLE_SIZE / 2).int().clamp_(0, TABLE_SIZE - 1)]
