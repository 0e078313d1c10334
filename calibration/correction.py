"""One laser's calibration, in both directions: phase to levels, and levels to light."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from holoserve.calibration.response import Response, invert, read_response
from holoserve.optics.beam import Shape, phasors
from holoserve.optics.levels import IDEAL_RESPONSE, TURN, Levels, Quantiser, levels_to_light
from holoserve.protocol.errors import HoloserveError


def read_wavefront(path: Path, panel: Shape) -> Tensor:
    try:
        with path.open("rb") as file:
            radians = np.lib.format.read_array(file, allow_pickle=False)
        if radians.dtype.kind != "f":
            raise ValueError(f"it holds {radians.dtype}")
        if radians.shape != panel:
            raise ValueError(f"it is {radians.shape}")
        if not np.isfinite(radians).all():
            raise ValueError("it holds NaN or infinity")
    except (OSError, ValueError) as error:
        remedy = f"Save radians with numpy.save, as floats of shape {panel}."
        raise HoloserveError("bad_calibration", f"Can't use the wavefront {path}: {error}. {remedy}") from None
    steps = np.rint(radians.astype(np.float64) % math.tau * (TURN / math.tau)) % TURN
    return torch.from_numpy(np.ascontiguousarray(steps, np.uint16).view(np.int16))


@dataclass(frozen=True, eq=False)
class Correction:
    response: Response
    quantiser: Quantiser

    @classmethod
    def read(cls, lut: Path | None, wavefront: Path | None, panel: Shape) -> Self:
        response, quantiser = IDEAL_RESPONSE, Quantiser.ideal()
        if lut:
            response = read_response(lut)
            quantiser = quantiser._replace(table=torch.from_numpy(invert(response)))
        if wavefront:
            quantiser = quantiser._replace(wavefront=read_wavefront(wavefront, panel))
        return cls(response, quantiser)

    def light(self, levels: Levels) -> Tensor:
        """What leaves a panel that has exactly the faults that this corrects."""
        light = levels_to_light(levels, np.nan_to_num(self.response))
        if self.quantiser.wavefront.numel():
            fault = self.quantiser.wavefront.float() * (-math.tau / TURN)
            light *= phasors(fault)
        return light
