"""ShuffleResnet for a real panel. It takes the panel as input, so one set of weights serves every panel.

Like the ideal panel's network, it starts from double phase, and each stage filters the remaining error and subtracts
it. Here that error is of the light that the panel really makes, and the phase is clamped to the stroke.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional

from holoserve.models.networks.network import MOST_STAGES, RADIUS, Tap
from holoserve.optics.crosstalk import Sampling, sampled_light
from holoserve.optics.panel_model import PanelModel

STAGES = 3
GATHERED = 3  # taps. More would gain the stages nothing
DARKNESS = 8.0  # the power at which a pixel counts as half dark is 1 over this
EDGE_WIDTH = 0.06  # cycles a pixel, over which the error's filter falls off


class PanelStage(msgspec.Struct, frozen=True):
    step: Tap
    dark_step: Tap  # added where the light is dim, as the phase has less hold on it there
    momentum: Tap  # into the next stage


PanelStages = Annotated[tuple[PanelStage, ...], msgspec.Meta(min_length=1, max_length=MOST_STAGES)]


class PanelInputs(NamedTuple):
    """What the network is told of a panel. In ONNX these are inputs of the same names."""

    blur: Tensor
    tilt: Tensor
    along_rows: Tensor
    down_columns: Tensor
    low_pass: Tensor  # (1, 1, 9, 9)
    half_stroke: Tensor
    pace: Tensor  # scales every step

    @classmethod
    def of(cls, panel: PanelModel, orders: Tensor, pace: float = 1.0) -> PanelInputs:
        """`orders` are those of the carrier."""
        assert panel.crosstalk
        sampling = Sampling.of(panel.crosstalk.nearest(), panel.beam.steering, GATHERED)
        low_pass = _low_pass(panel.beam.iris or 1, orders - torch.tensor(panel.beam.steering))
        return cls(*sampling, low_pass[None, None], torch.tensor([panel.half_stroke]), torch.tensor([pace]))


def _low_pass(iris: float, blocked: Tensor) -> Tensor:
    """A symmetric filter that passes the iris, and has nulls at these (n, 2) cycles a pixel."""
    grid = torch.cartesian_prod(*[torch.linspace(0, 0.5, 33)] * 2)
    wanted = torch.sigmoid((iris / 2 + 0.02 - grid.norm(dim=1)) * (4 / EDGE_WIDTH))
    weights = torch.cat([torch.ones(len(grid)), torch.full((len(blocked),), 100.0)])[:, None]
    taps = torch.arange(RADIUS + 1)
    down, across = (torch.cos(math.tau * torch.cat([grid, blocked])[..., None] * taps) * (1 + (taps > 0))).unbind(1)
    design = (down[:, :, None] * across[:, None]).flatten(1)
    wanted = torch.cat([wanted, torch.zeros(len(blocked))])[:, None]
    quadrant = torch.linalg.lstsq((design * weights).double(), (wanted * weights).double()).solution.float()
    mirrored = torch.arange(-RADIUS, RADIUS + 1).abs()
    low_pass: Tensor = quadrant.view(RADIUS + 1, RADIUS + 1)[mirrored[:, None], mirrored]
    return low_pass


def stage_weights(stages: tuple[PanelStage, ...]) -> Tensor:
    return torch.tensor([msgspec.structs.astuple(stage) for stage in stages])


def darkness(power: Tensor) -> Tensor:
    return (1 + DARKNESS * power).reciprocal()


class PanelNetwork(nn.Module):
    def __init__(self, stages: int = STAGES) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.tensor([0.15, 0.15, 0.05]).repeat(stages, 1))  # a tenth of each

    def stages(self) -> tuple[PanelStage, ...]:
        return tuple(PanelStage(*row) for row in (10 * self.weights).tolist())

    def forward(self, field: Tensor, start: Tensor, ramp: Tensor, panel: Sequence[Tensor]) -> Tensor:
        return unrolled(10 * self.weights, field, start, ramp, PanelInputs(*panel))


def unrolled(weights: Tensor, field: Tensor, start: Tensor, ramp: Tensor, panel: PanelInputs) -> Tensor:
    """The (N, 1, H, W) drive, in radians from mid-stroke, whose light is nearer to `field` than that of `start`.

    Args:
        weights: (stages, 3), in the order of PanelStage.
        field: (N, 2, H, W) Re and Im of the modulation that is wanted, seen along the steered beam.
        start: The drive of double phase.
        ramp: The phase of the steered beam.
        panel: The rest of what it needs to know.
    """
    real, imaginary = (field * field).chunk(2, 1)
    dark, drive, ahead = darkness(real + imaginary), start, start
    for step, dark_step, momentum in (row.unbind() for row in weights.unbind()):
        light = sampled_light(ahead, ramp, Sampling(*panel[:4]))
        errors = [functional.conv2d(part, panel.low_pass, padding=RADIUS) for part in (light - field).chunk(2, 1)]
        real, imaginary = light.chunk(2, 1)
        slope = real * errors[1] - imaginary * errors[0]
        moved = ahead - panel.pace * (step + dark_step * dark) * slope
        previous, drive = drive, moved.minimum(panel.half_stroke).maximum(-panel.half_stroke)
        ahead = drive + momentum * (drive - previous)
    return drive
