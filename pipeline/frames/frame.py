"""What all kinds of input have in common."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.encoder import Encoder, Laser, Target
from holoserve.models.exposure import SmoothExposure
from holoserve.models.kernels.definitions import Kernels
from holoserve.models.spot_trail import SpotTrail
from holoserve.models.spots import SpotSolver
from holoserve.optics.depth import SteadyLayers
from holoserve.pipeline.rig import Rig
from holoserve.pipeline.sections import Pattern
from holoserve.protocol.arrays import as_array, in_known_width, value_shape
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind
from holoserve.protocol.messages import MAX_DISTANCE_MM, FullScale, SpotUnit

# Squares of amplitudes and of their ratios must fit in single precision.
LEAST_AMPLITUDE, MOST_AMPLITUDE = 1e-15, 1e15

Source = Tensor | NDArray[Any]

CLASSES: dict[Kind, type[Frame]] = {}


@dataclass(frozen=True, kw_only=True)
class Options:
    full_scale: FullScale | None = None
    distance_mm: float | None = None
    depth_mm: Any = None
    depth_dioptres: Any = None
    bottom_up: bool = False
    steer: bool = True
    power: Any = None
    focus_dioptres: Any = None
    laser: int | None = None
    unit: SpotUnit = "deg"
    pattern: dict[str, Any] | None = None

    @property
    def scale(self) -> FullScale | None:
        return (
            self.full_scale if self.full_scale is None or isinstance(self.full_scale, str) else float(self.full_scale)
        )

    def check(self, kind: Kind, far_field: bool) -> None:
        scale = self.scale
        placed = [place is not None for place in (self.distance_mm, self.depth_mm, self.depth_dioptres)]
        of_spots = [name for name in ("power", "focus_dioptres", "laser", "pattern") if getattr(self, name) is not None]
        of_spots += ["unit"] * (self.unit != "deg")
        if of_spots and kind != "spots":
            fault = f"Only spots take {of_spots[0]}. Leave it out for the kind '{kind}'."
        elif self.unit not in ("deg", "camera_px"):
            fault = f'unit is {self.unit!r}. Give "deg" or "camera_px".'
        elif (any(placed) or self.bottom_up) and kind != "image":
            fault = f"Only a picture has a distance, a depth map or bottom_up. Leave it out for the kind '{kind}'."
        elif not self.steer and kind != "phase":
            fault = f"Only a phase can go without the rig's steering. Leave out steer for the kind '{kind}'."
        elif any(placed) and far_field:
            fault = (
                "ORAP forms its picture in the far field. Leave out the distance or depth map, or use another encoder."
            )
        elif sum(placed) > 1:
            fault = "Give a distance or one depth map, not both."
        elif not abs(self.distance_mm or 0) <= MAX_DISTANCE_MM:
            fault = f"distance_mm is {self.distance_mm}. Keep it within {MAX_DISTANCE_MM} mm of the panel."
        elif scale is not None and kind in ("phase", "levels", "spots"):
            fault = f"The kind '{kind}' has no brightness to set. Leave out full_scale."
        elif scale not in (None, "auto", "smooth") and (
            isinstance(scale, str) or not LEAST_AMPLITUDE <= (scale or 0) <= MOST_AMPLITUDE
        ):
            fault = f'full_scale is {scale!r}. Give "auto", "smooth", or {LEAST_AMPLITUDE:g} to {MOST_AMPLITUDE:g}.'
        else:
            return
        raise HoloserveError("bad_request", fault)


@dataclass(frozen=True)
class Reception:
    """What a frame is checked against, and then made into levels with."""

    rig: Rig
    kernels: Kernels
    encoder: Encoder
    lasers: Sequence[Laser]
    black: Callable[[], Tensor]  # (C, H, W) levels
    spot_patterns: LRUCache[tuple[Pattern, int], Tensor] = field(default_factory=lambda: LRUCache(3))

    @cached_property
    def spot_solvers(self) -> list[SpotSolver]:
        return [SpotSolver(self.kernels, laser) for laser in self.lasers]

    def source(self, values: Any, kind: Kind) -> Source:
        if isinstance(values, Tensor) and values.is_cuda and self.kernels.device.type == "cuda":
            tensor: Tensor = in_known_width(values.detach(), kind)
            return tensor
        return as_array(values, kind)

    def on_device(self, source: Source) -> Tensor:
        if isinstance(source, np.ndarray):
            source = torch.from_numpy(np.require(source, source.dtype.newbyteorder("="), ("C", "A", "W")))
        return source.to(self.kernels.device).resolve_conj().resolve_neg().contiguous()

    def exactly(self, source: Source, kind: Kind, wanted: tuple[int, ...], taker: str = "this rig") -> Tensor:
        if wanted not in (shape := value_shape(kind, source), (1, *shape)):
            raise HoloserveError(
                "wrong_shape",
                f"The {kind} has shape {shape}, but {taker} takes {wanted}: lasers, rows, columns. "
                "Only pictures are resized; change the array or the rig.",
            )
        return self.on_device(source)


@dataclass(frozen=True)
class Stream:
    """What one client's frames hand on to the next: a smooth exposure, the places of layers, and the spots' phases.

    Make one with `Stream()`, and pass it as `stream` to each `Pipeline.encode` of a run of frames.
    """

    exposure: SmoothExposure = field(default_factory=SmoothExposure)
    layers: SteadyLayers = field(default_factory=SteadyLayers)
    spots: SpotTrail = field(default_factory=SpotTrail)

    def branch(self) -> Stream:
        """A new one, whose spots go on from this one's."""
        return Stream(spots=copy.copy(self.spots))


@dataclass(frozen=True)
class Frame(ABC):
    """One checked input, on the backend's device."""

    array: Tensor

    def __init_subclass__(cls, kind: Kind | None = None) -> None:
        if kind:
            CLASSES[kind] = cls

    @staticmethod
    def as_sent(values: Any, options: Options) -> Any:
        """The one array that a client would send for these arguments."""
        return values

    @classmethod
    @abstractmethod
    def admit(cls, source: Source, options: Options, reception: Reception) -> Frame: ...

    def confirm(self) -> None:  # noqa: B027
        """Finish any check whose result the host had to wait for."""

    def prediction(self, stream: Stream) -> dict[str, float]:
        """What its receipt says of its light, just after it was made into levels in this stream."""
        return {}


@dataclass(frozen=True)
class Scene(Frame):
    """Light that is wanted, for the encoder to make."""

    full_scale: FullScale | None

    @abstractmethod
    def target(self, reception: Reception, stream: Stream) -> tuple[Target, Tensor]:
        """The encoder's target, and the least full scale that "auto" and "smooth" may give it."""


class Hologram(Frame):
    """It needs no encoder."""

    @abstractmethod
    def store(self, reception: Reception, stream: Stream, levels: Tensor, fault: Tensor) -> None:
        """Fill (C, H, W) levels."""


def flip_(levels: Tensor, rig: Rig, kernels: Kernels) -> None:
    """From the right way up to how the video signal lies."""
    if rig.flipped_axes:
        kernels.far_field.flip_(levels, rig.flipped_axes)


def finite_range(array: Tensor, name: str) -> tuple[float, float]:
    least, most = torch.stack(array.aminmax()).tolist()
    if not (math.isfinite(least) and math.isfinite(most)):
        where = tuple(map(int, np.unravel_index(int(array.isfinite().byte().argmin()), array.shape)))
        message = f"The {name} holds NaN or infinity, first at {where}. Replace those, as numpy.nan_to_num does."
        raise HoloserveError("not_finite", message)
    return least, most
