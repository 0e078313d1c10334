"""A complex field."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from holoserve.models.encoder import Target
from holoserve.pipeline.frames.frame import (
    LEAST_AMPLITUDE,
    MOST_AMPLITUDE,
    Options,
    Reception,
    Scene,
    Source,
    Stream,
    finite_range,
)
from holoserve.protocol.errors import HoloserveError


@dataclass(frozen=True)
class FieldFrame(Scene, kind="field"):
    peaks: Tensor  # the largest amplitude in each row, a by-product of the check
    peak: Tensor  # the largest of those: on the host, once the device has caught up

    @classmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Self:
        encoder, checking = reception.encoder, reception.kernels.checking
        shape = reception.rig.shape[0], *encoder.field_shape
        array = reception.exactly(source, "field", shape, "ORAP's support" if encoder.far_field else "this rig")
        field = (array.to(torch.complex64) if array.is_complex() else checking.from_halves(array)).view(shape)
        peaks = checking.row_peaks(field)
        return cls(field, options.scale, peaks, peaks.max().to("cpu", non_blocking=True))

    def confirm(self) -> None:
        """Refuse a field that isn't finite, or is too far from 1 for single precision."""
        peak, field, full_scale = float(self.peak), self.array, self.full_scale
        if LEAST_AMPLITUDE <= peak <= MOST_AMPLITUDE * min(full_scale if isinstance(full_scale, float) else 1, 1):
            return
        if peak == 0 and not torch.stack(torch.view_as_real(field).aminmax()).any():
            return
        _, peak = finite_range(field.abs(), "field")
        if peak >= LEAST_AMPLITUDE or not isinstance(full_scale, float):  # otherwise it is black at that scale
            raise HoloserveError(
                "out_of_range", f"The field's peak is {peak:.3g}. Scale it, and full_scale, nearer to 1."
            )

    def target(self, reception: Reception, stream: Stream) -> tuple[Target, Tensor]:
        """A field's units are arbitrary, so none is too dim to be brought up."""
        return reception.encoder.from_field(self.array, self.peaks), self.peaks.new_zeros((), dtype=torch.float64)
