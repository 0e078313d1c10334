"""Holograms that a client has made: a phase to calibrate, or levels to show as they are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from holoserve.optics.levels import Output
from holoserve.pipeline.frames.frame import Hologram, Options, Reception, Source, Stream, finite_range, flip_
from holoserve.protocol.arrays import check_phase, dtype_name
from holoserve.protocol.errors import HoloserveError


def finish_(levels: Tensor, lit: Sequence[int], reception: Reception) -> None:
    """Turn these lasers' planes to how the signal lies, and give the others black."""
    flip_(levels, reception.rig, reception.kernels)
    for index in set(range(len(levels))).difference(lit):
        levels[index] = reception.black()[index]


@dataclass(frozen=True)
class PhaseFrame(Hologram, kind="phase"):
    steer: bool

    @classmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Self:
        radians = reception.exactly(source, "phase", reception.rig.shape).view(reception.rig.shape)
        if not math.isfinite(largest := reception.kernels.checking.largest(radians)):
            finite_range(radians, "phase")
        check_phase(largest, dtype_name(radians), reception.rig.level_count)
        return cls(radians, options.steer)

    def store(self, reception: Reception, stream: Stream, levels: Tensor, fault: Tensor) -> None:
        rig = reception.rig
        for index in rig.lit_lasers:
            laser = reception.lasers[index]
            out = Output(levels[index], laser.quantiser if self.steer else laser.unsteered, fault)
            reception.kernels.far_field.store_radians(self.array[index], out)
        finish_(levels, rig.lit_lasers, reception)


class LevelsFrame(Hologram, kind="levels"):
    @classmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Self:
        rig = reception.rig
        levels = reception.exactly(source, "levels", rig.shape).view(rig.shape)
        dtype, top = "uint8" if rig.level_count == 256 else "uint16", rig.level_count - 1
        if dtype_name(levels) != dtype:
            message = f"This panel's levels are {dtype}, from 0 to {top}, and these are {dtype_name(levels)}."
            raise HoloserveError("wrong_dtype", message)
        if dtype == "uint16":
            least, most = finite_range(levels := levels.view(torch.int16), "levels")
            if least < 0 or most > top:
                raise HoloserveError("out_of_range", f"This panel's levels run from 0 to {top}, and some are higher.")
        return cls(levels)

    def store(self, reception: Reception, stream: Stream, levels: Tensor, fault: Tensor) -> None:
        levels.copy_(self.array)
