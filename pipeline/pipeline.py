"""The object that turns one input into grey levels. It has no socket or window."""

import copy
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor

from holoserve.calibration.correction import Correction
from holoserve.models.backends.backend import Backend
from holoserve.models.exposure import SmoothExposure
from holoserve.optics.levels import Levels
from holoserve.pipeline.backends import choose_renderer
from holoserve.pipeline.encoders import OwnFiles
from holoserve.pipeline.frame import Frame
from holoserve.pipeline.probe import prove
from holoserve.pipeline.renderer import Rendered, Renderer
from holoserve.pipeline.rig import PATH_KEYS, Rig
from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Kind

PROBED_STEPS = 3  # of refinement, at most: more would try nothing new, and take the CPU minutes


class Pipeline:
    """One thread at a time may encode with a pipeline; any number may check frames."""

    def __init__(self, rig: Rig | None = None, backend: str | Backend = "auto") -> None:
        rig = rig or Rig()
        files = zip_longest(rig.beams, map(Path, rig.calibration.lut), map(Path, rig.calibration.wavefront))
        self._corrections = [Correction.read(lut, wavefront, rig.panel) for _, lut, wavefront in files]
        self._own_files = OwnFiles.read(rig)
        self.revision = 0
        if isinstance(backend, str):
            renderer, self.backend_reason = choose_renderer(backend, partial(self._proven, rig))
        else:
            renderer, self.backend_reason = self._proven(rig, backend), "given by the caller"
        self._adopt(renderer)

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
        successor._adopt(self._proven(rig, self.backend))
        return successor

    def encode(self, kind: Kind, array: ArrayLike, **options: Any) -> Levels:
        """(C, H, W) levels for one input, or (N, C, H, W) for a cycle of N masks. The options are those of `check`."""
        return self.encode_on_device(kind, array, **options).cpu().numpy()

    def encode_on_device(self, kind: Kind, array: ArrayLike, **options: Any) -> Tensor:
        """The same levels, left on the backend's device. An input that is there already never visits the host."""
        return self._renderer.encode(kind, array, **options).squeeze(0)

    def check(self, kind: Kind, array: ArrayLike, **options: Any) -> Frame:
        """Bring this input to the device, or raise HoloserveError. It may have full_scale, distance_mm or depth_mm."""
        return self._renderer.check(kind, array, **options)

    def cycle_shape(self, frame: Frame) -> tuple[int, int, int, int]:
        return self._renderer.cycle_shape(frame)

    def render(self, frame: Frame, cycle: Tensor, stream: SmoothExposure | None = None) -> Rendered:
        """Fill levels of `cycle_shape` from a checked frame. `stream` carries a "smooth" exposure between frames."""
        return self._renderer.render(frame, cycle, stream)

    def idle_levels(self) -> Levels:
        """Black: a checkerboard that throws the light outside the iris and outside ORAP's picture."""
        renderer = self._renderer_for(self.rig.merged(encoder={"name": "dpm", "refine": 0}), Backend())
        return renderer.encode("field", torch.zeros(self.rig.shape, dtype=torch.complex64))[0].numpy()

    def warm_up(self) -> None:
        """Make the first real frame as fast as the rest."""
        self._renderer.warm_up()

    def _adopt(self, renderer: Renderer) -> None:
        self._renderer, self.rig, self.backend = renderer, renderer.rig, renderer.backend
        self.field_shape, self.description = renderer.field_shape, renderer.description
        self.simulator = Simulator(self.rig.beams, self._corrections, renderer.encoder.supports)

    def _renderer_for(self, rig: Rig, backend: Backend) -> Renderer:
        return Renderer(rig, self._own_files, [correction.quantiser for correction in self._corrections], backend)

    def _proven(self, rig: Rig, backend: Backend) -> Renderer:
        renderer = self._renderer_for(rig, backend)
        if backend.name != "cpu":
            brief = rig.merged(encoder={"refine": min(rig.encoder.refine, PROBED_STEPS)})
            probed = renderer if brief == rig else self._renderer_for(brief, backend)
            prove(probed, self._renderer_for(brief, Backend()), self._corrections)
        return renderer
