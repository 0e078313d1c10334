"""The one object that turns an input into grey levels. It has no socket and no window."""

import copy
from functools import cached_property, partial
from typing import Any, Self

from numpy.typing import ArrayLike
from torch import Tensor

from holoserve.models.backends.backend import Backend
from holoserve.models.exposure import SmoothExposure
from holoserve.optics.levels import Levels, as_levels
from holoserve.pipeline.alignment import pattern_input
from holoserve.pipeline.backends import choose_renderer
from holoserve.pipeline.calibrations import Calibrations
from holoserve.pipeline.encoders import OwnFiles
from holoserve.pipeline.frame import Frame
from holoserve.pipeline.probe import prove
from holoserve.pipeline.renderer import Rendered, Renderer
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.sections import Pattern
from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Kind

PROBED_STEPS = 3  # of refinement, at most: more would try nothing new, and take the CPU minutes
WIRING_KEYS = (
    *("preset", "width", "height", "refresh_hz", "channel", "bits", "colour_mode"),
    *("signal_width", "signal_height", "left", "top"),
)


class Pipeline:
    """One thread at a time may encode with a pipeline; any number may check frames."""

    def __init__(self, rig: Rig | None = None, backend: str | Backend = "auto") -> None:
        rig = rig or Rig()
        self.calibrations, self._own_files = Calibrations.read(rig), OwnFiles.read(rig)
        self.revision = 0
        if isinstance(backend, str):
            renderer, self.backend_reason = choose_renderer(backend, partial(self._proven, rig))
        else:
            renderer, self.backend_reason = self._proven(rig, backend), "given by the caller"
        self._adopt(renderer)

    def reconfigured(self, sections: dict[str, Any]) -> Self:
        """A new pipeline with these settings merged in. It opens no file that the settings name, and rereads none."""
        for key in ("models", "masks"):
            if isinstance(sections.get("encoder"), dict) and key in sections["encoder"]:
                message = f"encoder.{key} holds paths, which can't be set live. Put it in the rig file and restart."
                raise HoloserveError("bad_rig", message)
        successor = copy.copy(self)
        successor.calibrations, calibration = self.calibrations.changed(self.rig, sections.get("calibration", {}))
        rig = self.rig.merged(**sections | {"calibration": calibration})
        self._check_live(rig)
        successor.revision += 1
        successor._adopt(successor._proven(rig, self.backend))
        return successor

    def encode(self, kind: Kind, array: ArrayLike, **options: Any) -> Levels:
        """(C, H, W) levels for one input, or (N, C, H, W) for a cycle of N masks. The options are those of `check`."""
        return as_levels(self.encode_on_device(kind, array, **options))

    def encode_on_device(self, kind: Kind, array: ArrayLike, **options: Any) -> Tensor:
        """The same levels, left on the backend's device. An input that is there already never visits the host."""
        return self._renderer.encode(kind, array, **options).squeeze(0)

    def check(self, kind: Kind, array: ArrayLike, **options: Any) -> Frame:
        """Bring this input to the device, or raise HoloserveError. The options are those of show_image."""
        return self._renderer.check(kind, array, **options)

    def cycle_shape(self, frame: Frame) -> tuple[int, int, int, int]:
        return self._renderer.cycle_shape(frame)

    def render(self, frame: Frame, cycle: Tensor, stream: SmoothExposure | None = None) -> Rendered:
        """Fill levels of `cycle_shape` from a checked frame. `stream` carries a "smooth" exposure between frames."""
        return self._renderer.render(frame, cycle, stream)

    @cached_property
    def black(self) -> Frame:
        """A checkerboard that throws the light outside the iris and outside ORAP's picture."""
        return self._still(Pattern())

    @cached_property
    def idle(self) -> Frame:
        """The rig's idle pattern."""
        return self.black if self.rig.idle == Pattern() else self._still(self.rig.idle)

    def warm_up(self) -> None:
        """Make the first real frame as fast as the rest."""
        self._renderer.warm_up()
        _ = self.black, self.idle

    def _still(self, pattern: Pattern) -> Frame:
        return self.check("levels", as_levels(self._renderer.encode(*pattern_input(pattern, self.rig))[0]))

    def _check_live(self, rig: Rig) -> None:
        old, new = self.rig.slm, rig.slm
        rewired = [f"slm.{key}" for key in WIRING_KEYS if getattr(old, key) != getattr(new, key)]
        if rewired or rig.shape != self.rig.shape:
            what = rewired[0] if rewired else "the number of lasers"
            raise HoloserveError("needs_restart", f"To change {what}, edit the rig file and restart.")
        if old.wavelengths_nm != new.wavelengths_nm and self.rig != self.rig.without("calibration"):
            message = "The calibration belongs to the present wavelengths. Change both in the rig file and restart."
            raise HoloserveError("needs_restart", message)

    def _adopt(self, renderer: Renderer) -> None:
        self._renderer, self.rig, self.backend = renderer, renderer.rig, renderer.backend
        self.field_shape, self.description = renderer.field_shape, renderer.description
        self.simulator = Simulator(self.rig.beams, renderer.corrections, renderer.encoder.supports)
        for pattern in ("black", "idle"):
            vars(self).pop(pattern, None)

    def _renderer_for(self, rig: Rig, backend: Backend) -> Renderer:
        return Renderer(rig, self._own_files, self.calibrations.corrections(rig), backend)

    def _proven(self, rig: Rig, backend: Backend) -> Renderer:
        renderer = self._renderer_for(rig, backend)
        if backend.name != "cpu":
            # Trims change the light on purpose, which would hide a fault.
            brief = rig.without("colour").merged(encoder={"refine": min(rig.encoder.refine, PROBED_STEPS)})
            probed = renderer if brief == rig else self._renderer_for(brief, backend)
            prove(probed, Renderer(brief, self._own_files, probed.corrections, Backend()))
        return renderer
