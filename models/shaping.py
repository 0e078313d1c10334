"""Shaped beams: a smooth phase that spreads a beam evenly over a region of the far field, with no speckle.

Optimal transport says which ray goes where. Gradient descent on smooth terms then takes out what diffraction adds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from holoserve.optics.beam import CPU, Shape, phasors
from holoserve.optics.levels import Quantiser, as_levels, to_steps
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import Tilt, grating
from holoserve.optics.spot_waves import Numbers, SpotWaves, unmodelled_envelope

SPACING = 0.45  # of the points at which the light is evened, in spot widths. Intensity needs 0.5
TRANSPORT_SIDE, TRANSPORT_STEPS, TRANSPORT_BLUR = 96, 300, 0.005
SKIRT = 0.7  # spot widths beyond the region that the transport fills, as the edge needs room to fall
TERMS_A_WIDTH, LEAST_TERMS, SAMPLES_A_TERM = 2.0, 24, 2
EVENNESS = 150  # the weight of the intensity's variance, against the logarithm of its mean
ROUNDS = 50, 40, 30  # steps, between which the light is simulated through the whole panel


@dataclass(frozen=True)
class Plateau:
    """A rectangle that may be turned, or an annulus, about the beam's axis. Sizes are in cycles a pixel.

    Args:
        round: Whether it is an annulus.
        length: The rectangle's, or the diameter of the annulus's middle.
        thickness: Across that. With 0 it is a line or a ring, as thin as diffraction allows.
        turn: Of the length from the right towards down, in radians.
    """

    round: bool
    length: float
    thickness: float
    turn: float = 0.0

    @property
    def reach(self) -> tuple[float, float]:
        """Down, and across."""
        if self.round:
            return ((self.length + self.thickness) / 2,) * 2
        sine, cosine = abs(math.sin(self.turn)), abs(math.cos(self.turn))
        return (self.length * sine + self.thickness * cosine) / 2, (self.length * cosine + self.thickness * sine) / 2

    def beyond(self, down: Tensor, across: Tensor) -> Tensor:
        """How far outside it these are."""
        if self.round:
            return (torch.hypot(down, across) - self.length / 2).abs() - self.thickness / 2
        sine, cosine = math.sin(self.turn), math.cos(self.turn)
        along, sideways = across * cosine + down * sine, down * cosine - across * sine
        return torch.maximum(along.abs() - self.length / 2, sideways.abs() - self.thickness / 2)

    def points(self, panel: Shape) -> Tensor:
        """(N, 2), close enough together to see any ripple."""
        if self.thickness * min(panel) >= 1:
            axes = (_spanning(reach, SPACING / length) for reach, length in zip(self.reach, panel, strict=True))
            lattice = torch.cartesian_prod(*axes)
            return lattice[self.beyond(*lattice.T) <= 0.7 * SPACING / min(panel)]  # and just past a slanting edge
        if self.round:
            turns = _spanning(math.pi, SPACING / max(panel) / (self.length / 2))[1:]
            return torch.stack([turns.sin(), turns.cos()], 1) * (self.length / 2)
        along = _spanning(self.length / 2, SPACING / max(panel))
        return torch.stack([along * math.sin(self.turn), along * math.cos(self.turn)], 1)


def _spanning(reach: float, spacing: float) -> Tensor:
    return torch.linspace(-reach, reach, 1 + math.ceil(2 * reach / spacing), dtype=torch.float64)


def _centres(count: int) -> Tensor:
    """Of equal parts of -1 to 1."""
    return (torch.arange(count, dtype=torch.float64) + 0.5) * (2 / count) - 1


def _transport(plateau: Plateau, profile: Tensor) -> Callable[[Shape], Tensor]:
    """By Sinkhorn's method. What it returns gives the phase on a grid of any shape that covers the panel."""
    panel, side = profile.shape, (TRANSPORT_SIDE,) * 2
    skirt = SKIRT / min(panel)
    reach = [one + 2 * skirt for one in plateau.reach]
    down, across = (_centres(TRANSPORT_SIDE) * one for one in reach)
    softness = max(reach) / TRANSPORT_SIDE  # so that a thin ring lies evenly on the grid
    wanted = torch.sigmoid((skirt - plateau.beyond(down[:, None], across)) * (2 / softness)).square()
    given = functional.adaptive_avg_pool2d(profile.double().square()[None], side)[0]
    blur = TRANSPORT_BLUR * max(length / 2 * one for length, one in zip(panel, reach, strict=True))  # in turns

    def kernels(shape: Shape) -> list[Tensor]:
        axes = zip(shape, panel, (down, across), strict=True)
        return [torch.outer(_centres(count) * (length / 2 / blur), tilts).exp() for count, length, tilts in axes]

    (rows, columns), pull = kernels(side), wanted
    for _ in range(TRANSPORT_STEPS):
        pull = wanted / (rows.T @ (given / (rows @ pull @ columns.T)) @ columns)
        pull /= pull.max()

    def phase(shape: Shape) -> Tensor:
        rows, columns = kernels(shape)
        return (rows @ pull @ columns.T).log_().mul_(math.tau * blur)

    return phase


def _cosines(count: int, terms: int) -> Tensor:
    return torch.outer(_centres(count) + 1, torch.arange(terms) * (math.pi / 2)).cos().float()


def _arriving(radians: Tensor, panel: PanelModel, centre: Tilt, points: Tensor) -> Tensor:
    """The amplitudes at these tilts from the centre, with all that the panel does to the phase and its grating."""
    levels = Quantiser.of(panel.response, panel.correction()).levels(
        to_steps(radians + grating(panel.shape, centre)).int()
    )
    tilts = points.numpy() + centre
    waves = SpotWaves.of(panel.shape, tilts, np.zeros(len(tilts)), CPU)
    envelope = torch.from_numpy(unmodelled_envelope(panel.crosstalk, tilts)).sqrt().float()
    return waves.amplitudes(panel.light_of(as_levels(levels))) * envelope


def shaping_phase(plateau: Plateau, panel: PanelModel, tilt: Tilt) -> Tensor:
    """(H, W) radians for the panel's beam, which are to be shown with a grating of this tilt."""
    shape, profile, points = panel.shape, panel.profile, plateau.points(panel.shape)
    centre = panel.beam.steering[0] + tilt[0], panel.beam.steering[1] + tilt[1]
    straight = replace(panel, beam=replace(panel.beam, steering=(0, 0)))
    widths = np.multiply(plateau.reach, shape) * 2
    terms = np.minimum(LEAST_TERMS + TERMS_A_WIDTH * widths, np.divide(shape, 2)).astype(int).tolist()
    coarse = SAMPLES_A_TERM * terms[0], SAMPLES_A_TERM * terms[1]
    beam = functional.interpolate(profile[None, None], coarse, mode="bilinear", antialias=True)[0, 0]
    waves = SpotWaves.of(coarse, points.numpy() * np.divide(shape, coarse), np.zeros(len(points)), CPU)
    # A slow ripple changes the intensity little, so its steps are longer.
    down, across = (math.pi * (torch.arange(terms[axis]) / 2) ** 2 / max(widths[axis], 1) for axis in (0, 1))
    scales, start = 1 / (down[:, None] + across + 1 / max(*widths, 1)).clamp(max=1), _transport(plateau, profile)

    def phase_on(grid: Shape) -> Callable[[Tensor], Tensor]:
        first, rows, columns = start(grid).float(), _cosines(grid[0], terms[0]), _cosines(grid[1], terms[1])
        return lambda weights: first + rows @ (weights.float().view(terms) * scales) @ columns.T

    def far_field(weights: Tensor) -> Tensor:
        return waves.amplitudes(beam * phasors(coarse_phase(weights)))

    @torch.enable_grad()
    def loss(values: Numbers, fault: Tensor) -> tuple[float, Numbers]:
        far = far_field(weights := torch.tensor(values, requires_grad=True)) + fault
        intensity = far.real.square() + far.imag.square()
        value = EVENNESS * (intensity / intensity.mean() - 1).square().mean() - intensity.mean().log()
        return value.item(), torch.autograd.grad(value, weights)[0].numpy()

    coarse_phase, whole_phase = phase_on(coarse), phase_on(shape)
    weights, fault = torch.zeros(math.prod(terms), dtype=torch.float64), torch.zeros(())
    for index, steps in enumerate(ROUNDS):
        if index:  # what the real panel adds hardly changes within a round
            far, arriving = far_field(weights), _arriving(whole_phase(weights), straight, centre, points)
            fault = arriving * (torch.vdot(far, far) / torch.vdot(far, arriving)) - far
        options = {"maxiter": steps, "maxcor": 6}
        weights = torch.from_numpy(minimize(loss, weights.numpy(), (fault,), "L-BFGS-B", True, options=options).x)
    return whole_phase(weights)
