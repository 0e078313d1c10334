"""A phase-only hologram for spots: the phase of the sum of their waves, weighted until each gets its power."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from holoserve.models.encoder import Laser
from holoserve.models.kernels.cpu.spots import phase_only_
from holoserve.models.kernels.definitions import Kernels
from holoserve.models.spare_light import SpareCarrier
from holoserve.models.spot_trail import Footprint, Prediction, SpotTrail, Start, in_spot_widths
from holoserve.optics.beam import phasors
from holoserve.optics.fourier import fresh_field
from holoserve.optics.levels import Output, Quantiser
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.plane_waves import PlaneWaves
from holoserve.optics.spot_waves import Numbers, SpotWaves, distinct, unmodelled_envelope
from holoserve.protocol.errors import HoloserveError

# The spreads at which the weighting ends: for new spots, for those that move, and for those that stay.
NEW_SPREAD, MOVING_SPREAD, STAYING_SPREAD = 0.005, 0.016, 0.002
FEW = 0.1  # of the spots. With no more than this new, a frame goes on from the last
# Steps in each round. The host waits only between rounds, to see whether another is needed.
PHASE_ROUNDS = 3, 7, 10, 10
WEIGHT_ROUNDS = 1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 8
LEAST_GAIN = 0.003  # in efficiency, for which the search for phases goes on
MOMENTUM = 0.8  # of the phases in that search
SEARCH_SIDE = 256  # rows, and columns, that it looks at, at least
WIDEST_SEARCHED = 2000  # of a product, which past that takes seconds to gain a few percent
REMEMBERED_STEPS = 5
MOST_OVERLAPS = 400  # spots, for which they are worked out
WIDEST_IN_PLANE = 200  # of a product. Past that, an FFT is faster
DAMPING = 0.1  # keeps the weights of spots that nearly coincide in bounds
WIDEST_READ_WHOLE = 48  # of a moving frame's product. A wider one is judged from some of its rows
JUDGED_ROWS = 1 / 4
SPECKLE_GAIN = math.sqrt(math.pi) / 2  # the amplitude that is left of speckle of unit power when only its phase is kept


class Spots(NamedTuple):
    tilts: Numbers  # (N, 2) cycles a pixel from the steered beam, down and across
    bends: Numbers  # (N,) each one's lens, in turns a pixel squared
    powers: Numbers  # (N,) that are to arrive, on any scale


@dataclass(frozen=True)
class _Problem:
    waves: SpotWaves | PlaneWaves
    wanted: Tensor  # (N,) amplitudes of unit norm, before any envelope that the panel's model lacks
    envelope: Tensor  # (N,) that envelope, in power
    pattern: Tensor | None  # (H, W) phasors that every spot gets


def _phase_only_(light: Tensor, less: float = 0.0) -> Tensor:
    if light.is_cpu:
        return phase_only_(light, less)
    return light.mul_(light.abs().clamp_(min=1e-15).reciprocal_().sub_(less)) if less else light.sgn_()


@cache
def _scattered(length: int, count: int, device: torch.device) -> Tensor:
    """One pixel from each of `count` stretches. Evenly spaced ones would alias ghosts onto spots."""
    edges = np.linspace(0, length, min(count, length) + 1).astype(int)
    return torch.from_numpy(np.random.default_rng(length).integers(edges[:-1], edges[1:])).to(device)


def _unit(values: Tensor) -> Tensor:
    return values.div(torch.linalg.vector_norm(values))


def _errors(arrived: Tensor, wanted: Tensor) -> Tensor:
    """Of each lit spot's power, as a share of what it should be. A dark one has none."""
    lit = wanted > 0
    ratios = torch.where(lit, arrived.abs() / wanted, 0).double().square()
    return torch.where(lit, ratios * (lit.sum() / ratios.sum()) - 1, 0) * (len(wanted) / lit.sum()).sqrt()


def _rms(values: Tensor) -> Tensor:
    return values.square().mean().sqrt()


def _shortfall(arrived: Tensor, wanted: Tensor) -> Tensor:
    """What each spot lacks, in the phase that it has, for a sum of unit power."""
    return arrived.sgn() * wanted - arrived / (arrived.abs() * wanted).sum()


def _scores(arrived: Tensor, problem: _Problem) -> Tensor:
    """What is to be made small, which counts light in the dark spots too; the spread; and the efficiency."""
    powers, dark = arrived.abs().square(), problem.wanted == 0
    spread, leak = _rms(_errors(arrived, problem.wanted)), (powers * dark).max() / powers.max()
    return torch.stack([spread.maximum(leak), spread, (powers * problem.envelope * ~dark).sum()])


def _judged(problem: _Problem, light: Tensor, arriving: Tensor) -> tuple[Prediction, float]:
    """From two samples of the rows. Their difference gives the sampling's own error, which is returned too."""
    rows = _scattered(len(light), 2 * math.ceil(len(light) * JUDGED_ROWS / 2), light.device).view(-1, 2).T.flatten()
    waves, distortion = problem.waves, _phase_only_(light.index_select(0, rows), SPECKLE_GAIN)
    assert isinstance(waves, SpotWaves)
    parts = zip(rows.chunk(2), distortion.chunk(2), strict=True)
    halves = [SPECKLE_GAIN * arriving + waves.sampled(half).amplitudes(own) for half, own in parts]
    first, second = (_errors(half, problem.wanted) for half in halves)
    doubt = _rms(first - second) * (math.sqrt(1 - JUDGED_ROWS) / 2)
    _, spread, efficiency, noise = torch.cat([_scores((halves[0] + halves[1]) / 2, problem), doubt[None]]).tolist()
    return Prediction(math.sqrt(max(spread**2 - noise**2, 0)), efficiency), noise


def _search_phases(problem: _Problem, weights: Tensor, free: Tensor) -> Tensor:
    """Weighted Gerchberg-Saxton on some of the pixels, for phases that leave the least light in ghosts."""
    waves, wanted, weights = problem.waves, problem.wanted, _unit(weights)
    count = max(SEARCH_SIDE, round(8 * math.sqrt(len(wanted))))
    if waves.width <= WIDEST_SEARCHED:
        some: SpotWaves | PlaneWaves = waves.sampled(*(_scattered(one, count, wanted.device) for one in waves.shape))
    elif isinstance(some := waves, SpotWaves):
        return weights
    light = fresh_field(some.shape, wanted.device)
    held, sizes, first_sizes = weights.sgn(), weights.abs(), weights.abs()
    seeming_gain = 0.5 * len(wanted) / math.prod(some.shape)  # from fitting these pixels, and no others
    for steps in PHASE_ROUNDS:
        efficiencies = []
        for _ in range(steps):
            # Only the distortion is sampled. The waves themselves would leak into each other on so few pixels.
            arrived = SPECKLE_GAIN * weights + some.amplitudes(_phase_only_(some.light(weights, light), SPECKLE_GAIN))
            efficiencies.append((arrived.abs() * wanted).sum().square())
            sizes = _unit(sizes * (wanted / _unit(arrived).abs().clamp(min=1e-12)).clamp(0.5, 2).sqrt())
            ahead = arrived.sgn() + MOMENTUM * (arrived.sgn() - weights.sgn())
            weights = sizes * torch.where(free, ahead.sgn(), held)
        if float(efficiencies[-1] - efficiencies[0]) < LEAST_GAIN + seeming_gain * (first := steps == PHASE_ROUNDS[0]):
            # Scattered spots have no ghosts to speak of, and their sizes have learnt only the sampling's noise.
            return first_sizes * weights.sgn() if first else weights
    return weights


class _Overlaps:
    """How much of each spot's wave arrives at the others. With no (N, N) matrix, none does."""

    def __init__(self, matrix: Tensor | None) -> None:
        self._matrix, self.known = matrix, matrix is not None
        if matrix is not None:
            damped = (matrix + DAMPING * torch.eye(len(matrix), device=matrix.device)) / (1 + DAMPING)
            self._factors = torch.linalg.lu_factor_ex(damped)[:2]

    def arriving(self, weights: Tensor) -> Tensor:
        return weights if self._matrix is None else self._matrix @ weights

    def weights_for(self, arriving: Tensor) -> Tensor:
        """Roughly."""
        return torch.linalg.lu_solve(*self._factors, arriving[:, None])[:, 0] if self.known else arriving


class _Anderson:
    """Anderson's acceleration: of the last few steps, the mixture that should leave the least to correct."""

    def __init__(self) -> None:
        self._history: list[Tensor] = []

    def __call__(self, weights: Tensor, step: Tensor) -> Tensor:
        latest = torch.view_as_real(torch.stack([weights + step, step])).flatten(1)
        earlier, self._history = self._history, [*self._history[-REMEMBERED_STEPS + 1 :], latest]
        if not earlier:
            return weights + step
        moves, changes = (latest - torch.stack(earlier)).unbind(1)
        normal = changes @ changes.T
        normal.diagonal().mul_(1.001).add_(1e-3 * latest[1].square().sum() + 1e-20)
        shares = torch.linalg.solve_ex(normal, changes @ latest[1])[0]
        return torch.view_as_complex((latest[0] - shares @ moves).view(-1, 2))


class SpotSolver:
    """For one laser, on the kernels' device. Its outputs take that laser's `unsteered` quantiser."""

    def __init__(self, kernels: Kernels, laser: Laser) -> None:
        # The steering goes into the spots' tilts, as the model holds only the angles around its own beam.
        self._kernels, self._steering = kernels, laser.panel.beam.steering
        self._panel = replace(laser.panel, beam=replace(laser.panel.beam, steering=(0, 0)))
        self._no_carrier = SpareCarrier(
            *(torch.zeros(n, dtype=torch.cfloat, device=kernels.device) for n in laser.panel.shape)
        )

    @cached_property
    def _beam(self) -> tuple[Tensor, Tensor] | None:
        if not (profile := self._panel.profile).ndim:
            return None
        down, across = ((profile.mean(axis) / profile.mean()).to(self._kernels.device) for axis in (1, 0))
        return down, across

    @cached_property
    def _leaving(self) -> Callable[[Tensor], Tensor]:
        """From levels to the panel's light, for a beam whose mean amplitude is 1."""
        panel, device = self._panel, self._kernels.device
        modulate = phasors if panel.crosstalk is None else self._kernels.real_panel.sampler(panel)
        drives = (panel.response.nan_to_num() - panel.half_stroke).to(device)
        illumination, background = ((one / panel.profile.mean()).to(device) for one in panel.about_mid_stroke())

        def leaving(levels: Tensor) -> Tensor:
            light = modulate(drives.index_select(0, levels.flatten().int()).view(levels.shape))
            light = light.mul_(illumination) if illumination.ndim else light
            return light.add_(background) if panel.unmodulated.ndim else light

        return leaving

    def __call__(self, spots: Spots, trail: SpotTrail, pattern: Tensor | None, out: Output) -> None:
        """Fill the levels, going on from the trail and adding to it. `pattern` is (H, W) phasors for every spot."""
        panel, device = self._panel, self._kernels.device
        problem, wanted = self._posed(spots, pattern)
        places, waves = in_spot_widths(panel.shape, spots.tilts, spots.bends), problem.waves
        start = trail.start(panel.beam.wavelength_nm, places, wanted)
        few = len(wanted) <= MOST_OVERLAPS
        overlaps = _Overlaps(waves.overlaps(self._beam) if few and isinstance(waves, SpotWaves) else None)
        weights, arriving = torch.from_numpy(start.weights).to(device, torch.complex64)
        if start.kept.mean() < 1 - FEW:
            free = torch.from_numpy(~start.kept).to(device)
            weights = _search_phases(problem, weights, free)
            arriving = torch.where(free, overlaps.arriving(weights).sgn() * weights.abs(), arriving)
        for _ in range(2):
            weights = weights + overlaps.weights_for(arriving - overlaps.arriving(weights))
        weights, prediction = self._weigh(problem, overlaps, _unit(weights), start, out)
        if not math.isfinite(sum(prediction)):
            raise HoloserveError("failed", "the spots' weights came out as NaN or infinity")
        handed_on = torch.stack([weights, overlaps.arriving(weights)]).cpu().numpy()
        trail.leave(panel.beam.wavelength_nm, Footprint(places, wanted, handed_on, prediction))

    def predicted(self, spots: Spots, levels: Tensor) -> Prediction:
        """For (H, W) levels that were made elsewhere."""
        problem = self._posed(spots, None)[0]
        return Prediction(*_scores(problem.waves.amplitudes(self._leaving(levels)), problem)[1:].tolist())

    def _posed(self, spots: Spots, pattern: Tensor | None) -> tuple[_Problem, Numbers]:
        """With the wanted amplitudes on the host."""
        panel, device, tilts = self._panel, self._kernels.device, spots.tilts + self._steering
        envelope = unmodelled_envelope(panel.crosstalk, tilts)
        wanted = np.sqrt((sent := spots.powers / envelope) / sent.sum())
        on_device = torch.from_numpy(np.stack([wanted, envelope])).float().to(device)
        many = (
            len(tilts) > MOST_OVERLAPS and min(len(distinct(one, spots.bends)[0]) for one in tilts.T) > WIDEST_IN_PLANE
        )
        waves = (PlaneWaves if many and not np.ptp(spots.bends) else SpotWaves.of)(
            panel.shape, tilts, spots.bends, device
        )
        return _Problem(waves, on_device[0], on_device[1], pattern), wanted

    def _store(self, light: Tensor, problem: _Problem, out: Output) -> None:
        light = light if problem.pattern is None else light.mul_(problem.pattern)
        self._kernels.far_field.store_light(light, self._no_carrier, out)

    def _arrived(self, light: Tensor, problem: _Problem, out: Output) -> Tensor:
        """At each spot. With crosstalk that depends on where the phase wraps, so it goes by way of the levels."""
        if self._panel.crosstalk is None:
            return problem.waves.amplitudes(_phase_only_(light))
        self._store(light, problem, out)
        light = self._leaving(out.levels)
        return problem.waves.amplitudes(light if problem.pattern is None else light.mul_(problem.pattern.conj()))

    def _weigh(
        self, problem: _Problem, overlaps: _Overlaps, weights: Tensor, start: Start, out: Output
    ) -> tuple[Tensor, Prediction]:
        """Store the most even hologram found. The weights returned are those to go on from."""
        waves, ideal, going_on = problem.waves, self._panel.crosstalk is None, start.followed >= 1 - FEW
        light, wide = self._kernels.preparing.new_field(waves.shape), waves.width > WIDEST_READ_WHOLE
        enough = STAYING_SPREAD if going_on and not start.moved else NEW_SPREAD
        if going_on and start.moved and (wide or not ideal):
            enough = MOVING_SPREAD
            if ideal and overlaps.known:
                prediction, doubt = _judged(problem, waves.light(weights, light), overlaps.arriving(weights))
                if max(prediction.spread, doubt) <= enough:
                    self._store(light, problem, out)
                    return weights, prediction

        mix, best, earlier = _Anderson(), weights, math.inf
        best_scores = torch.full((3,), math.inf, dtype=torch.float64, device=light.device)
        for steps in WEIGHT_ROUNDS:
            for _ in range(steps):
                scores = _scores(arrived := self._arrived(waves.light(weights, light), problem, out), problem)
                better = scores[0] < best_scores[0]
                best, best_scores = torch.where(better, weights, best), torch.where(better, scores, best_scores)
                weights = mix(weights, overlaps.weights_for(_shortfall(arrived, problem.wanted)))
            least, spread, efficiency, last = torch.cat([best_scores, scores[:1]]).tolist()
            if least <= enough or (steps > 2 and not least < 0.9 * earlier):
                break
            earlier = least
        if last != least:
            self._store(waves.light(weights := best, light), problem, out)
        elif ideal:
            self._store(light, problem, out)
        return _unit(weights if enough == MOVING_SPREAD else best), Prediction(spread, efficiency)


def warm_up_spots(kernels: Kernels, laser: Laser, level_dtype: torch.dtype) -> None:
    """Compile what this laser's spots need, on a scrap of its panel."""
    panel, (table, wavefront), shape = laser.panel, laser.quantiser, (16, 16)
    scrap = Laser(PanelModel(shape, panel.beam, panel.response, panel.crosstalk), Quantiser(table, wavefront[:0, :0]))
    levels = torch.empty(shape, dtype=level_dtype, device=kernels.device)
    out = Output(levels, scrap.quantiser, levels.new_zeros((), dtype=torch.bool))
    SpotSolver(kernels, scrap)(Spots(np.zeros((1, 2)), np.zeros(1), np.ones(1)), SpotTrail(), None, out)
