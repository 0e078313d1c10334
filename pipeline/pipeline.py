"""The object that turns one input into grey levels. It has no socket or window."""

import copy
import time
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from holoserve.calibration.correction import Correction
from holoserve.models.double_phase import encode_double_phase
from holoserve.models.exposure import SmoothExposure
from holoserve.optics.layers import Layers, slice_depth
from holoserve.optics.levels import Levels, store_radians
from holoserve.optics.pictures import linear_light
from holoserve.pipeline.encoders import ENCODERS, OwnFiles
from holoserve.pipeline.frame import Frame, check_frame
from holoserve.pipeline.rig import PATH_KEYS, Rig
from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.arrays import as_array
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, FullScale, Kind


@dataclass(frozen=True)
class Rendered:
    full_scale: float | None
    timing_ms: dict[str, float]


class Pipeline:
    """One thread at a time may encode with a pipeline; any number may check frames."""

    def __init__(self, rig: Rig | None = None, backend: str = "auto") -> None:
        if backend not in ("auto", "cpu"):
            raise HoloserveError("no_backend", f"This version has no {backend!r} backend. Use --backend cpu.")
        self.backend = "cpu"
        rig = rig or Rig()
        files = zip_longest(rig.beams, map(Path, rig.calibration.lut), map(Path, rig.calibration.wavefront))
        self._corrections = [Correction.read(lut, wavefront, rig.panel) for _, lut, wavefront in files]
        self._quantisers = [correction.quantiser for correction in self._corrections]
        self._own_files = OwnFiles.read(rig)
        self.revision = 0
        self._adopt(rig)

    def reconfigured(self, sections: dict[str, Any]) -> Self:
        """A new pipeline with these settings merged in. It opens no file that the settings name, and rereads none."""
        for section, key in PATH_KEYS:
            if isinstance(sections.get(section), dict) and key in sections[section]:
                message = f"{section}.{key} holds paths, which can't be set live. Put it in the rig file and restart."
                raise HoloserveError("bad_rig", message)
        rig = self.rig.merged(**sections)
        if rig.shape != self.rig.shape:
            message = f"The panel is {self.rig.shape}. For {rig.shape}, change the rig file and restart."
            raise HoloserveError("needs_restart", message)
        if rig.slm.wavelengths_nm != self.rig.slm.wavelengths_nm and (rig.calibration.lut or rig.calibration.wavefront):
            message = "The calibration belongs to the present wavelengths. Change both in the rig file and restart."
            raise HoloserveError("needs_restart", message)
        successor = copy.copy(self)
        successor.revision += 1
        successor._adopt(rig)
        return successor

    def _adopt(self, rig: Rig) -> None:
        self.rig = rig
        self._encoder, runtime = ENCODERS[rig.encoder.name](rig, self._own_files)
        self.field_shape = (rig.shape[0], *self._encoder.field_shape)
        self.description = {"name": rig.encoder.name, "field_shape": self.field_shape, **runtime}
        self.simulator = Simulator(rig.beams, self._corrections, self._encoder.supports)

    def encode(self, kind: Kind, array: ArrayLike, **options: Any) -> Levels:
        """(C, H, W) levels for one input, or (N, C, H, W) for a cycle of N masks. The options are those of `check`."""
        frame = self.check(kind, array, **options)
        cycle = np.empty(self.cycle_shape(frame), np.uint8)
        self.render(frame, cycle)
        return cycle if len(cycle) > 1 else cycle[0]

    def cycle_shape(self, frame: Frame) -> tuple[int, int, int, int]:
        return 1 if frame.kind in ("levels", "phase") else self._encoder.cycle, *self.rig.shape

    def check(
        self,
        kind: Kind,
        array: ArrayLike,
        *,
        full_scale: FullScale | None = None,
        distance_mm: float | None = None,
        depth_mm: ArrayLike | None = None,
    ) -> Frame:
        """Raise HoloserveError unless this input can be shown."""
        scale = full_scale if full_scale is None or isinstance(full_scale, str) else float(full_scale)
        frame = Frame(kind, as_array(array), scale, distance_mm, None if depth_mm is None else as_array(depth_mm))
        return check_frame(frame, self.rig.shape, self._encoder.field_shape, self._encoder.supports is not None)

    def render(self, frame: Frame, cycle: Levels, stream: SmoothExposure | None = None) -> Rendered:
        """Fill levels of `cycle_shape` from a checked frame. `stream` carries a "smooth" exposure between frames."""
        start = time.perf_counter()
        if frame.kind == "levels":
            np.copyto(cycle, frame.array)
            return Rendered(None, {"encode": _ms_since(start)})
        if frame.kind == "phase":
            for radians, quantiser, plane in zip(frame.array, self._quantisers, cycle[0], strict=True):
                store_radians(radians, quantiser, plane)
            return Rendered(None, {"encode": _ms_since(start)})
        target = self._target(frame)
        asked = self._full_scale(frame, target, stream or SmoothExposure())
        prepare_ms, start = _ms_since(start), time.perf_counter()
        full_scale = self._encoder.encode(target, asked, self._quantisers, cycle)
        return Rendered(full_scale, {"prepare": prepare_ms, "encode": _ms_since(start)})

    def idle_levels(self) -> Levels:
        """Black: a checkerboard that throws the light outside the iris and outside ORAP's picture."""
        levels, nothing = np.empty(self.rig.shape, np.uint8), np.zeros(self.rig.panel, np.complex64)
        for quantiser, plane in zip(self._quantisers, levels, strict=True):
            encode_double_phase(nothing, 1, quantiser, plane)
        return levels

    def warm_up(self) -> None:
        """Compile the kernels and fill the caches, so that the first real frame is as fast as the rest."""
        self.encode("image", np.full((9, 16, 3), 128, np.uint8), full_scale="auto")
        self.check("field", np.zeros(self.field_shape, np.complex64))
        for dtype in (np.float32, np.float64):
            store_radians(np.zeros((2, 2), dtype), self._quantisers[0], np.empty((2, 2), np.uint8))

    def _target(self, frame: Frame) -> Any:
        if frame.peaks is not None:
            return self._encoder.from_field(frame.array, frame.peaks)
        if frame.depth_mm is not None:
            layers = slice_depth(torch.from_numpy(frame.depth_mm))
        else:
            layers = Layers((DEFAULT_DISTANCE_MM if frame.distance_mm is None else float(frame.distance_mm),))
        return self._encoder.from_picture(linear_light(frame.array, self.rig.shape[0]), layers)

    def _full_scale(self, frame: Frame, target: Any, stream: SmoothExposure) -> float | None:
        asked = frame.full_scale
        if asked is None and frame.kind == "image" and self._encoder.supports is None:
            return 1.0
        if asked == "smooth":
            return stream.follow(self._encoder.meter(target))
        return asked if isinstance(asked, float) else None


def _ms_since(start: float) -> float:
    return 1e3 * (time.perf_counter() - start)
