"""How a panel's levels lie in its video signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import Shape

CHANNELS = ("red", "green", "blue")


@cache
def _packing(bits: Sequence[str], device: torch.device) -> Tensor:
    """(3, levels): the red, green and blue byte of each level."""
    levels, table = torch.arange(2 ** len(bits)), torch.zeros((3, 2 ** len(bits)), dtype=torch.int64)
    for place, (colour, bit) in enumerate(map(tuple, reversed(bits))):
        table["RGB".index(colour)] |= (levels >> place & 1) << int(bit)
    return table.to(device, torch.uint8)


@dataclass(frozen=True)
class VideoSignal:
    shape: Shape
    corner: Shape = (0, 0)  # the row and column of the panel's first pixel
    channel: str = "rgb"
    bits: tuple[str, ...] = ()  # where each of a level's bits goes, from the highest: "R7" is red's top bit

    def planes(self, levels: Tensor) -> Tensor:
        """(1 or 3, H, W) levels as the signal's bytes: grey, or red, green and blue."""
        planes = levels
        if self.bits:
            table, index = _packing(self.bits, levels.device), levels.flatten().int()
            planes = torch.stack([row.index_select(0, index) for row in table]).view(3, *levels.shape[1:])
        elif self.channel in CHANNELS and len(levels) == 1:
            planes = levels.new_zeros((3, *levels.shape[1:]))
            planes[CHANNELS.index(self.channel)] = levels[0]
        if planes.shape[1:] == self.shape:
            return planes
        (top, left), (_, rows, columns) = self.corner, planes.shape
        return functional.pad(planes, (left, self.shape[1] - columns - left, top, self.shape[0] - rows - top))
