"""One rig on one backend: from a checked frame to levels, all on that backend's device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from holoserve.calibration.correction import Correction
from holoserve.models.backends.backend import Backend
from holoserve.models.encoder import Encoder, Target
from holoserve.models.exposure import SmoothExposure
from holoserve.optics.layers import Layers, slice_depth
from holoserve.optics.patterns import black
from holoserve.pipeline.encoders import ENCODERS, OwnFiles, Parts
from holoserve.pipeline.finishing import Finisher
from holoserve.pipeline.frame import Frame, FrameChecker, Options, check_peak
from holoserve.pipeline.rig import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, Kind


@dataclass(frozen=True)
class Rendered:
    full_scale: float | None
    timing_ms: dict[str, float]


def _encode(encoder: Encoder, finisher: Finisher, fault: Tensor, scaled: bool, inputs: Target, cycle: Tensor) -> Tensor:
    """The full scale used, or NaN for light that isn't finite. If `scaled`, the last input is the one asked for."""
    fault.zero_()
    target, full_scale = (inputs[:-1], inputs[-1]) if scaled else (inputs, None)
    with finisher.filling(cycle) as filled:
        used = encoder.encode(target, full_scale, finisher.quantisers, filled)
    return torch.where(fault, math.nan, used)


class Renderer:
    def __init__(self, rig: Rig, own_files: OwnFiles, corrections: Sequence[Correction], backend: Backend) -> None:
        self.rig, self.corrections, self.backend = rig, corrections, backend
        with backend.working():
            self._passes = passes = backend.passes(backend.device)
            self._finisher = Finisher(corrections, passes)
            encoder, runtime = ENCODERS[rig.encoder.name](Parts(rig, own_files, corrections, backend, passes))
        self.encoder, self.field_shape = encoder, (rig.shape[0], *encoder.field_shape)
        self.description = {"name": rig.encoder.name, "field_shape": self.field_shape, **runtime}
        self._checker = FrameChecker(rig, encoder.field_shape, encoder.supports is not None, passes)
        record, encode = backend.recorder(), partial(_encode, encoder, self._finisher, passes.fault)
        self._encode_auto, self._encode_scaled = record(partial(encode, False)), record(partial(encode, True))
        self._meter = record(lambda target, _: encoder.meter(target))

    def check(self, kind: Kind, array: Any, **options: Any) -> Frame:
        with self.backend.receiving():
            frame = self._checker.admit(kind, array, Options(**options))
        check_peak(frame)
        return frame

    def cycle_shape(self, frame: Frame) -> tuple[int, int, int, int]:
        return 1 if frame.kind in ("levels", "phase") else self.encoder.cycle, *self.rig.shape

    def encode(self, kind: Kind, array: Any, **options: Any) -> Tensor:
        """With no panel to protect, a GPU needn't wait for the check's verdict before it starts."""
        device = self.backend.device
        with self.backend.working():
            frame = self._checker.admit(kind, array, Options(**options))
            if device.type == "cpu":
                check_peak(frame)
            cycle = torch.empty(self.cycle_shape(frame), dtype=self.rig.level_dtype, device=device)
            used = self._fill(frame, cycle, None, lambda: None)
        check_peak(frame)
        self._finite(used)
        return self.backend.for_caller(cycle)

    def render(self, frame: Frame, cycle: Tensor, stream: SmoothExposure | None = None) -> Rendered:
        backend = self.backend
        with backend.working():
            moments = [backend.now()]
            used = self._fill(frame, cycle, stream, lambda: moments.append(backend.now()))
            moments.append(backend.now())
        stages = ("prepare", "encode")[1 - len(moments) :]
        return Rendered(
            self._finite(used), dict(zip(stages, map(backend.elapsed_ms, moments, moments[1:]), strict=True))
        )

    def warm_up(self) -> None:
        """Compile the kernels, record the graphs and fill the caches."""
        picture, field = np.full((9, 16, 3), 128, np.uint8), np.zeros(self.field_shape, np.complex64)
        self.encode("image", picture, full_scale="auto")
        self.check("field", field)
        if self.backend.device.type == "cpu":
            for dtype in (np.float32, np.float64):
                self.encode("phase", np.zeros(self.rig.shape, dtype))
            return
        for trimmed in (False, True):  # the second round takes just the memory that frames need
            for full_scale in ("auto", "smooth"):
                self.encode("image", picture, full_scale=full_scale)
                self.encode("field", field, full_scale=full_scale)
            if not trimmed:
                self.backend.trim()

    def _fill(
        self, frame: Frame, cycle: Tensor, stream: SmoothExposure | None, on_prepared: Callable[[], None]
    ) -> Tensor | None:
        """Queue the work. The full scale used is on the host once it is finished."""
        if frame.kind in ("levels", "phase"):
            self._store(frame, cycle)
            return None
        target = self._target(frame)
        asked = self._full_scale(frame, target, cycle, stream or SmoothExposure())
        on_prepared()
        used = self._encode_auto(target, cycle) if asked is None else self._encode_scaled([*target, asked], cycle)
        return used.to("cpu", non_blocking=True)

    def _finite(self, used: Tensor | None) -> float | None:
        full_scale = None if used is None else used.item()
        if not math.isfinite(full_scale or 0):
            cause = f"{self.rig.encoder.name} gave NaN or infinity on {self.backend.name}"
            raise HoloserveError(
                "failed", f"{cause}. Try another model, or --backend cpu, which works in single precision"
            )
        return full_scale

    @cached_property
    def _black(self) -> Tensor:
        return black(self.rig.panel).to(self.backend.device)

    def _store(self, frame: Frame, cycle: Tensor) -> None:
        if frame.kind == "levels":
            cycle[0].copy_(frame.array)
            return
        with self._finisher.filling(cycle) as (planes,):
            for laser, (radians, plane) in enumerate(zip(frame.array, planes, strict=True)):
                radians = radians if laser in self.rig.lit_lasers else self._black.to(radians)
                self._passes.store_radians(radians, self._finisher.quantisers[laser], plane)

    def _target(self, frame: Frame) -> Target:
        if frame.peaks is not None:
            return self.encoder.from_field(frame.array, frame.peaks)
        if frame.depth_mm is not None:
            layers = slice_depth(frame.depth_mm, self.rig.encoder.layers)
        else:
            layers = Layers((DEFAULT_DISTANCE_MM if frame.distance_mm is None else float(frame.distance_mm),))
        return self.encoder.from_picture(self._passes.linear_light(frame.array, self.rig.shape[0]), layers)

    def _full_scale(self, frame: Frame, target: Target, cycle: Tensor, stream: SmoothExposure) -> Tensor | None:
        asked = frame.full_scale
        if asked is None and frame.kind == "image" and self.encoder.supports is None:
            asked = 1.0
        if asked == "smooth":
            return stream.follow(self._meter(target, cycle[:0]))
        return torch.full((), asked, dtype=torch.float64, device=cycle.device) if isinstance(asked, float) else None
