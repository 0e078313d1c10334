"""One laser's calibration, in both directions: phase to levels, and levels to light."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from holoserve.calibration.response import Response, invert
from holoserve.optics.beam import phasors
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.levels import IDEAL_RESPONSE, TURN, Levels, Quantiser, levels_to_light


@dataclass(frozen=True, eq=False)
class Correction:
    """Encoders work the right way up, and so does this. The levels are flipped last."""

    response: Response
    wavefront: Tensor | None  # int16 steps to add: flatness, Zernike terms, steering and trims together
    crosstalk: Crosstalk | None = None
    flipped_axes: tuple[int, ...] = ()

    @cached_property
    def quantiser(self) -> Quantiser:
        table, wavefront = Quantiser.ideal()
        if not np.array_equal(self.response, IDEAL_RESPONSE):
            table = torch.from_numpy(invert(self.response))
        return Quantiser(table, wavefront if self.wavefront is None else self.wavefront)

    @property
    def added_rad(self) -> Tensor:
        return torch.zeros(()) if self.wavefront is None else self.wavefront * (math.tau / TURN)

    def light(self, levels: Levels) -> Tensor:
        """What leaves a panel that has exactly the faults that this corrects, seen along the steered beam."""
        levels, response = np.flip(levels, self.flipped_axes), np.nan_to_num(self.response)
        if self.crosstalk is None and self.wavefront is None:
            return levels_to_light(levels, response)
        phase = torch.from_numpy(response.astype(np.float32).take(levels))
        return phasors((self.crosstalk.blurred(phase) if self.crosstalk else phase).sub_(self.added_rad))
