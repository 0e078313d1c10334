"""Our redesign of ShuffleResnet: pixel unshuffle, residual convolution stages on the unit circle, pixel shuffle."""

import math
from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

SHUFFLE = 4  # 16 channels fill a CPU's vector registers and a GPU's tensor cores
RADIUS = SHUFFLE  # of each filter, in panel pixels: the most that a 3 x 3 convolution spans in every direction
TINY = 1e-4  # guards each division, and is still a normal number in half precision
MOST_STAGES = 16

Tap = Annotated[float, msgspec.Meta(ge=-1e3, le=1e3)]
Line = tuple[Tap, Tap, Tap, Tap, Tap]
Quadrant = tuple[Line, Line, Line, Line, Line]  # of a symmetric filter, from its centre outwards


class StageFilter(msgspec.Struct, frozen=True):
    momentum: Tap
    taps: Quadrant


class Filters(msgspec.Struct, frozen=True):
    """ShuffleResnet's weights as plain filters over the panel's pixels."""

    band_limit: Quadrant
    blur: Quadrant
    black: Tap
    dark: Tap
    slope: Tap
    floor: Annotated[float, msgspec.Meta(ge=0, le=1e3)]
    stages: Annotated[tuple[StageFilter, ...], msgspec.Meta(min_length=1, max_length=MOST_STAGES)]


def _checkerboard() -> Tensor:
    """0 or 1 for each unshuffled channel."""
    channel = torch.arange(SHUFFLE**2)
    return (channel // SHUFFLE + channel % SHUFFLE) % 2


class SymmetricTaps(nn.Module):
    """Ties a convolution's weights into a filter with the square's symmetry; if `checkered`, one for each colour.

    The optics has that symmetry too. Tied weights train in a minute and can't overfit a kind of scene.
    """

    index: Tensor
    scale: Tensor

    def __init__(self, checkered: bool) -> None:
        super().__init__()
        channel, block = torch.arange(SHUFFLE**2), SHUFFLE * torch.arange(-1, 2)
        row, column = channel // SHUFFLE, channel % SHUFFLE
        dy = ((row - row[:, None])[..., None, None] + block[:, None]).abs()
        dx = ((column - column[:, None])[..., None, None] + block).abs()
        far, near = torch.maximum(dy, dx), torch.minimum(dy, dx)
        tap = (far * (far + 1) // 2 + near) * (far <= RADIUS)
        self.register_buffer(
            "index", 2 * tap + _checkerboard().view(-1, 1, 1, 1) if checkered else tap, persistent=False
        )
        # Outer taps are many, so each learns more slowly.
        self.register_buffer("scale", (far <= RADIUS) / (1 + (dy**2 + dx**2) / 4), persistent=False)
        self.radius = torch.hypot(dy.float(), dx.float())

    def forward(self, taps: Tensor) -> Tensor:
        return taps[self.index] * self.scale

    def right_inverse(self, weight: Tensor) -> Tensor:
        inside = self.scale > 0
        taps = torch.zeros(int(self.index.max()) + 1)
        return taps.scatter_reduce(0, self.index[inside], (weight / self.scale)[inside], "mean", include_self=False)


def _low_pass(cutoff: float, checkered: bool) -> nn.Conv2d:
    """A tied convolution that starts as a windowed round low-pass; `cutoff` is a share of Nyquist."""
    convolution, taps = nn.Conv2d(SHUFFLE**2, SHUFFLE**2, 3, padding=1, bias=False), SymmetricTaps(checkered)
    argument = (math.pi * cutoff * taps.radius).clamp(min=1e-3)
    weight = torch.special.bessel_j1(argument) / argument * torch.exp(-((taps.radius / 3) ** 2)) * (taps.scale > 0)
    convolution.weight.data = weight / weight.sum((1, 2, 3), keepdim=True)
    parametrize.register_parametrization(convolution, "weight", taps)
    return convolution


def _quadrant(convolution: nn.Module) -> list[list[float]]:
    """What the top left pixel of a block takes from those below it and to its right."""
    spread = functional.pixel_shuffle(convolution.get_parameter("weight")[0], SHUFFLE)[0]
    return spread[SHUFFLE : SHUFFLE + RADIUS + 1, SHUFFLE : SHUFFLE + RADIUS + 1].tolist()


def _split(field: Tensor) -> Tensor:
    """(2 N, ...) as (2, N, ...): Re, then Im."""
    return torch.unflatten(field, 0, (2, -1))


def _power(field: Tensor) -> Tensor:
    real, imaginary = (field * field).chunk(2)  # twice as fast as a sum in ONNX Runtime
    return real + imaginary


def _scaled(field: Tensor, factor: Tensor) -> Tensor:
    return (_split(field) * factor).flatten(0, 1)


def _on_unit_circle(field: Tensor) -> Tensor:
    return _scaled(field, (_power(field) + TINY).rsqrt())


class Network(nn.Module):
    """What export needs to know of any encoder network; see ModelFacts."""

    def __init__(self, multiple: int, reach_px: int) -> None:
        super().__init__()
        self.multiple, self.reach_px = multiple, reach_px

    def filters(self) -> Filters | None:
        """Call it once the weights are untied."""
        return None


class ShuffleResnet(Network):
    """(N, 2, H, W) Re and Im of a field, to those of a phasor whose low-pass is that field.

    Inside, Re and Im lie along the batch, so they share real weights and a tilt or a lens changes nothing.
    """

    real_axis: Tensor
    quarter_turn: Tensor

    def __init__(self, iris: float, stages: int, checkered: bool = False) -> None:
        super().__init__(SHUFFLE, RADIUS * (stages + 1))
        self._checkered = checkered
        self.band_limit, self.blur = _low_pass(iris + 0.1, checkered), _low_pass(0.1, checkered)
        self.stages = nn.ModuleList(_low_pass(iris + 0.1, checkered) for _ in range(stages))
        self.momentum = nn.Parameter(torch.full((stages - 1,), 0.05))
        self.constants = nn.Parameter(torch.tensor([0.02, 0.05, 0.8, 0.03]).log() / 10)
        axis, sign = torch.tensor([1.0, 0.0]).view(2, 1, 1, 1, 1), 1.0 - 2 * _checkerboard().view(-1, 1, 1)
        self.register_buffer("real_axis", axis, persistent=False)
        self.register_buffer("quarter_turn", (1 - 2 * axis) * sign, persistent=False)

    def forward(self, field: Tensor) -> Tensor:
        wanted = functional.pixel_unshuffle(field.transpose(0, 1).flatten(0, 1)[:, None], SHUFFLE)
        light = previous = self._double_phase(wanted)
        for index, stage in enumerate(self.stages):
            ahead = light + 10 * self.momentum[index - 1] * (light - previous) if index else light
            # Only the angle of the last stage is used.
            corrected, previous = ahead - stage(ahead - wanted), light
            light = _on_unit_circle(corrected) if index < len(self.stages) - 1 else corrected
        return _split(functional.pixel_shuffle(light, SHUFFLE)[:, 0]).transpose(0, 1)

    def filters(self) -> Filters | None:
        if self._checkered:
            return None
        momenta = [0.0, *(10 * self.momentum).tolist()]
        stages = [{"momentum": one, "taps": _quadrant(stage)} for one, stage in zip(momenta, self.stages, strict=True)]
        constants = dict(zip(("black", "dark", "slope", "floor"), (10 * self.constants).exp().tolist(), strict=True))
        start = {"band_limit": _quadrant(self.band_limit), "blur": _quadrant(self.blur)}
        return msgspec.convert(start | constants | {"stages": stages}, Filters)

    @torch.no_grad()
    def load_filters(self, filters: Filters) -> None:
        """The reverse of `filters`, while the weights are tied. They are a quadrant's lower triangle, row by row."""
        quadrants = filters.band_limit, filters.blur, *(stage.taps for stage in filters.stages)
        for convolution, quadrant in zip((self.band_limit, self.blur, *self.stages), quadrants, strict=True):
            taps = torch.tensor(quadrant)[tuple(torch.tril_indices(RADIUS + 1, RADIUS + 1))]
            convolution.weight = taps[convolution.get_buffer("parametrizations.weight.0.index")]
        self.momentum.copy_(torch.tensor([stage.momentum for stage in filters.stages[1:]]) / 10)
        self.constants.copy_(torch.tensor([filters.black, filters.dark, filters.slope, filters.floor]).log() / 10)

    def _double_phase(self, wanted: Tensor) -> Tensor:
        """A soft double phase to start from. In the dark its phase follows the neighbourhood, not the noise."""
        black, dark, slope, floor = (10 * self.constants).exp().unbind()
        limited = self.band_limit(wanted)
        neighbourhood = (_split(self.blur(wanted)) + black * self.real_axis).flatten(0, 1)
        direction = limited + _scaled(neighbourhood, dark * (_power(neighbourhood) + TINY).rsqrt())
        spare = (((1 - slope * _power(limited)).relu() + floor) / (_power(direction) + TINY)).sqrt()
        real, imaginary = direction.chunk(2)
        sideways = _split(torch.cat([imaginary, real])) * self.quarter_turn
        return _on_unit_circle(limited + (sideways * spare).flatten(0, 1))
