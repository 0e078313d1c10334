"""What follows an encoder on some panels: undoing crosstalk, which needs each pixel's neighbours, and flips."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from holoserve.calibration.correction import Correction
from holoserve.calibration.response import invert_stroke
from holoserve.models.passes.definitions import Passes
from holoserve.optics.levels import TABLE_SIZE


class Finisher:
    def __init__(self, corrections: Sequence[Correction], passes: Passes) -> None:
        self._passes, self._flipped_axes = passes, corrections[0].flipped_axes
        self._emphases = [
            (correction.crosstalk, torch.from_numpy(invert_stroke(correction.response)).to(passes.device))
            for correction in corrections
            if correction.crosstalk
        ]
        self._slices: dict[torch.Size, Tensor] = {}
        quantisers = [correction.quantiser for correction in corrections]
        if self._emphases:  # encoders then give slices of a turn, and the table comes after
            quantisers = [one._replace(table=torch.arange(TABLE_SIZE, dtype=torch.int16)) for one in quantisers]
        self.quantisers = [quantiser.to(passes.device) for quantiser in quantisers]

    @contextmanager
    def filling(self, cycle: Tensor) -> Iterator[Tensor]:
        """Yields what to fill through `quantisers`, and then makes (N, C, H, W) levels of it."""
        if self._emphases and cycle.shape not in self._slices:
            self._slices[cycle.shape] = torch.empty_like(cycle, dtype=torch.int16)
        yield self._slices.get(cycle.shape, cycle)
        for laser, (crosstalk, table) in enumerate(self._emphases):
            for slices, levels in zip(self._slices[cycle.shape][:, laser], cycle[:, laser], strict=True):
                self._passes.store_emphasised(slices, crosstalk, table, levels)
        if self._flipped_axes:
            cycle.copy_(cycle.flip(self._flipped_axes))
