"""The one object that turns an input into grey levels. It has no socket and no window."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from holoserve.models.backends.backend import Backend
from holoserve.models.encoder import UNSEEN_DISTORTION, Encoder, Target
from holoserve.models.kernels.definitions import Kernels
from holoserve.models.spots import warm_up_spots
from holoserve.optics.layers import NO_GAP
from holoserve.optics.levels import Levels, as_levels
from holoserve.pipeline.alignment import pattern_input
from holoserve.pipeline.backends import blamed_on, choose_backend
from holoserve.pipeline.black import choose_blacks
from holoserve.pipeline.calibrations import Calibrations, knowledge
from holoserve.pipeline.encoders import OwnFiles, build_encoder, lasers_of
from holoserve.pipeline.frames import Frame, Hologram, Options, Reception, Scene, Stream, admit
from holoserve.pipeline.frames.frame import flip_
from holoserve.pipeline.frames.holograms import LevelsFrame
from holoserve.pipeline.live_changes import check_live, refuse_paths
from holoserve.pipeline.probe import prove
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.sections import Pattern
from holoserve.pipeline.simulation import Simulator
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

PROBED_STEPS = 3  # of refinement, at most: more would try nothing new, and take the CPU minutes


@dataclass(frozen=True)
class Rendered:
    full_scale: float | None
    timing_ms: dict[str, float]
    prediction: dict[str, float]  # for spots, their spread and efficiency


@dataclass(frozen=True)
class Inheritance:
    """What a pipeline takes over from another, so that it reads no file."""

    calibrations: Calibrations
    own_files: OwnFiles
    revision: int = 0
    backend_reason: str = "given by the caller"
    trusted: bool = False  # whether a GPU goes without its proof
    distortion: float = UNSEEN_DISTORTION


def _encode(
    encoder: Encoder, rig: Rig, kernels: Kernels, fault: Tensor, scaled: bool, inputs: Target, cycle: Tensor
) -> Tensor:
    """The full scale used, or NaN for light that isn't finite. The last input is the one asked for, or its floor."""
    fault.zero_()
    used = encoder.encode(inputs[:-1], inputs[-1] if scaled else None, cycle, fault, inputs[-1])
    flip_(cycle, rig, kernels)
    return torch.where(fault, math.nan, used)


def _black_levels(rig: Rig, backend: Backend, planes: list[Callable[[], Tensor]]) -> Tensor:
    with backend.working():
        flip_(levels := torch.stack([plane() for plane in planes]), rig, backend.kernels)
    return levels


class Pipeline:
    """Turns frames into grey levels for one rig, with no server. One thread at a time may encode with it.

    Any number of threads may check frames. Its `simulator` gives the light of its levels, and its `field_shape` is the
    shape that a field must have.

    Args:
        rig: The bench. The default is an ideal RGB 1080p panel.
        backend: "auto", "cpu", "cuda" or "tensorrt".
        inherited: What `reconfigured` hands on. Leave it out.
    """

    def __init__(
        self, rig: Rig | None = None, backend: str | Backend = "auto", inherited: Inheritance | None = None
    ) -> None:
        self.rig = rig = rig or Rig()
        inherited = inherited or Inheritance(Calibrations.read(rig), OwnFiles.read(rig))
        if isinstance(backend, str):
            backend, reason = choose_backend(backend, partial(Pipeline, rig, inherited=inherited))
            inherited = replace(inherited, backend_reason=reason)
        self.backend, self.backend_reason, self._inherited = backend, inherited.backend_reason, inherited
        self.calibrations, self.revision = inherited.calibrations, inherited.revision
        with blamed_on(backend.name):
            self._build()
            if backend.name != "cpu" and not inherited.trusted:
                self._prove()

    def reconfigured(self, sections: dict[str, Any]) -> Pipeline:
        """A new pipeline with some settings changed. It reads no file, so the settings may name none.

        Args:
            sections: The keys to change in each section, such as `{"encoder": {"refine": 3}}`.
        """
        refuse_paths(sections)
        calibrations, rig = self.calibrations.merged(self.rig, sections)
        check_live(self.rig, rig)
        return Pipeline(
            rig, self.backend, replace(self._inherited, calibrations=calibrations, revision=self.revision + 1)
        )

    def encode(self, kind: Kind, array: ArrayLike, **options: Any) -> Levels:
        """The (C, H, W) grey levels for one frame, or (N, C, H, W) for a cycle of N masks, as a NumPy array.

        Args:
            kind: "field", "image", "phase", "levels" or "spots".
            array: A NumPy array or a torch tensor, as for that kind's method of `Client`.
            **options: That method's options, such as `distance_mm` or `full_scale`, except for `wait`. The
                option `stream` takes a `Stream`.
        """
        return as_levels(self.encode_on_device(kind, array, **options))

    def encode_on_device(self, kind: Kind, array: ArrayLike, **options: Any) -> Tensor:
        """The same levels as a tensor on the backend's device. It is int16 on a 10-bit panel.

        An input that is on that device already never visits the host.

        Args:
            kind: "field", "image", "phase", "levels" or "spots".
            array: A NumPy array or a torch tensor, as for that kind's method of `Client`.
            **options: That method's options, such as `distance_mm` or `full_scale`, except for `wait`. The
                option `stream` takes a `Stream`.
        """
        device, stream = self.backend.device, options.pop("stream", None)
        with self.backend.working():
            frame = admit(kind, array, Options(**options), self.reception)
            if device.type == "cpu":  # with no panel to protect, a GPU needn't wait for the verdict before it starts
                frame.confirm()
            cycle = torch.empty(self.cycle_shape(frame), dtype=self.rig.level_dtype, device=device)
            used = self._fill(frame, cycle, stream or Stream(), lambda: None)
        frame.confirm()
        self._finite(used)
        return self.backend.for_caller(cycle).squeeze(0)

    def check(self, kind: Kind, array: ArrayLike, **options: Any) -> Frame:
        """Bring this input to the device, or raise HoloserveError. The options are the client's."""
        with self.backend.receiving():
            frame = admit(kind, array, Options(**options), self.reception)
        frame.confirm()
        return frame

    def cycle_shape(self, frame: Frame) -> tuple[int, int, int, int]:
        return self.encoder.cycle if isinstance(frame, Scene) else 1, *self.rig.shape

    def render(self, frame: Frame, cycle: Tensor, stream: Stream | None = None) -> Rendered:
        """Fill levels of `cycle_shape` from a checked frame. `stream` is that of the client who sent it."""
        backend = self.backend
        with backend.working():
            moments = [backend.now()]
            used = self._fill(frame, cycle, stream := stream or Stream(), lambda: moments.append(backend.now()))
            moments.append(backend.now())
        stages = ("prepare", "encode")[1 - len(moments) :]
        timing_ms = dict(zip(stages, map(backend.elapsed_ms, moments[:-1], moments[1:], strict=True), strict=True))
        return Rendered(self._finite(used), timing_ms, frame.prediction(stream))

    def pattern(self, pattern: Pattern) -> Frame:
        return self.black if pattern.name == "black" else self.check(*pattern_input(pattern, self.reception))

    @property
    def black(self) -> Frame:
        """Levels that throw the light outside the iris, or outside ORAP's picture."""
        return LevelsFrame(self.reception.black())

    @cached_property
    def idle(self) -> Frame:
        """The levels of the rig's idle pattern."""
        if self.rig.idle.name == "black":
            return self.black
        levels = self.encode_on_device(*pattern_input(self.rig.idle, self.reception))
        return LevelsFrame(levels.view(-1, *self.rig.shape)[0])

    def warm_up(self) -> None:
        """Make the first real frame as fast as the rest: compile the kernels, record the graphs and fill the caches."""
        picture, field = np.full((9, 16, 3), 128, np.uint8), np.zeros(self.field_shape, np.complex64)
        self.encode("image", picture, full_scale="auto")
        if not self.encoder.far_field:
            self._warm_up_depth(picture)
        self.check("field", field)
        _ = self.black, self.idle
        with self.backend.working():
            warm_up_spots(self.backend.kernels, self.reception.lasers[self.rig.lit_lasers[0]], self.rig.level_dtype)
        if self.backend.device.type == "cpu":
            for dtype, steer in ((np.float32, False), (np.float64, True)):
                self.encode("phase", np.zeros(self.rig.shape, dtype), steer=steer)
            return
        for trimmed in (False, True):  # the second round takes just the memory that frames need
            for full_scale in ("auto", "smooth"):
                self.encode_on_device("image", picture, full_scale=full_scale)
                self.encode_on_device("field", field, full_scale=full_scale)
            if not trimmed:
                self.backend.trim()

    def _warm_up_depth(self, picture: Levels) -> None:
        """At the picture's own small size, since every live change waits for this."""
        preparing, shape = self.backend.kernels.preparing, (picture.shape[0], picture.shape[1])
        self.check("image", picture, depth_mm=np.zeros(shape))
        with self.backend.working():
            plane = torch.zeros(shape, device=self.backend.device)
            preparing.through_layers(shape, plane, preparing.layer_index(plane, plane[0], False), 0, [NO_GAP])

    def _build(self) -> None:
        """Nothing made here refers back to the pipeline, so its memory is freed as soon as it is replaced."""
        rig, backend = self.rig, self.backend
        panels = self.calibrations.panels(rig)
        with backend.working():
            lasers = lasers_of(rig, panels, backend.device, self._inherited.distortion)
            encoder, facts = build_encoder(rig, lasers, self._inherited.own_files, backend)
            self._fault = torch.zeros((), dtype=torch.bool, device=backend.device)
        blacks = choose_blacks(rig, lasers, encoder.supports)
        black = cache(partial(_black_levels, rig, backend, [one.levels for one in blacks]))
        self.reception = Reception(rig, backend.kernels, encoder, lasers, black)
        self.encoder, self.field_shape = encoder, (rig.shape[0], *encoder.field_shape)
        self.description = {"name": rig.encoder.name, "field_shape": self.field_shape, **facts}
        self.laser_descriptions = [
            {
                "panel": knowledge(rig, index),
                "crosstalk_rms_px": [round(one, 3) for one in panel.crosstalk.rms_px] if panel.crosstalk else [0, 0],
                "iris": round(rig.as_stated(panel.beam), 4),
                "black": round(pattern.leak, 4),
            }
            for index, (panel, pattern) in enumerate(zip(panels, blacks, strict=True))
        ]
        self.simulator = Simulator(rig.beams, panels, encoder.supports, rig.flipped_axes, encoder.white)
        record, encode = backend.recorder(), partial(_encode, encoder, rig, backend.kernels, self._fault)
        self._encode_auto, self._encode_scaled = record(partial(encode, False)), record(partial(encode, True))
        self._meter = record(lambda inputs, _: encoder.meter(inputs[:-1], inputs[-1]))

    def _prove(self) -> None:
        brief = self.rig.merged(encoder={"refine": min(self.rig.encoder.refine, PROBED_STEPS)})
        trusted = replace(self._inherited, trusted=True)
        prove(
            self if brief == self.rig else Pipeline(brief, self.backend, trusted), Pipeline(brief, Backend(), trusted)
        )

    def _fill(self, frame: Frame, cycle: Tensor, stream: Stream, on_prepared: Callable[[], None]) -> Tensor | None:
        """Queue the work. The full scale used is on the host once it is finished."""
        if isinstance(frame, Hologram):
            frame.store(self.reception, stream, cycle[0], self._fault)
            return None
        assert isinstance(frame, Scene)
        (target, scale), encode = frame.target(self.reception, stream), self._encode_scaled
        if frame.full_scale == "smooth":
            follow = stream.exposure.follow
            scale = scale.maximum(follow(lambda before: self._meter([*target, before], cycle[:0]), cycle.device))
        elif isinstance(frame.full_scale, float):
            scale = torch.full((), frame.full_scale, dtype=torch.float64, device=cycle.device)
        else:
            encode = self._encode_auto
        on_prepared()
        return encode([*target, scale], cycle).to("cpu", non_blocking=True)

    def _finite(self, used: Tensor | None) -> float | None:
        full_scale = None if used is None else used.item()
        if not math.isfinite(full_scale or 0):
            cause = f"{self.rig.encoder.name} gave NaN or infinity on {self.backend.name}"
            remedy = "Try another model, or --backend cpu, which works in single precision"
            raise HoloserveError("failed", f"{cause}. {remedy}")
        return full_scale
