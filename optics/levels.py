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
IDEAL_RESPONSE = np.linspace(0, math.tau, 256, endpoint=False, dtype=np.float64)

# uint8, or uint16 on a 10-bit panel. As tensors those are int16, for which torch has more operations.
Levels = NDArray[Any]
Floats = NDArray[np.float32]


class Quantiser(NamedTuple):
    """One laser's calibration. Either part may be empty, for a panel that is ideal in that way."""

    table: Tensor  # (TABLE_SIZE,): the level for each slice of a turn
    wavefront: Tensor  # (H, W) int16: steps to add

    @classmethod
    def ideal(cls, device: torch.device | str = "cpu") -> "Quantiser":
        return cls(torch.empty(0, dtype=torch.uint8), torch.empty((0, 0), dtype=torch.int16)).to(device)

    def to(self, device: torch.device | str) -> "Quantiser":
        return Quantiser(self.table.to(device), self.wavefront.to(device))

    def levels(self, steps: Tensor) -> Tensor:
        """For (H, W) whole steps."""
        if self.wavefront.numel():
            steps = steps + self.wavefront
        if self.table.numel():
            return self.table[(steps & (TURN - 1)) // (TURN // TABLE_SIZE)]
        return ((steps + 128) >> 8).byte()


def as_levels(tensor: Tensor) -> Levels:
    """A view, if it is on the host already."""
    return tensor.cpu().numpy().view(f"u{tensor.element_size()}")


def levels_to_light(levels: Levels, response: NDArray[np.float64] = IDEAL_RESPONSE) -> Tensor:
    """The unit phasors of levels, on a panel with this phase in radians for each level."""
    return torch.from_numpy(np.exp(1j * response).astype(np.complex64).take(levels))
