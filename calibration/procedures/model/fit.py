"""Fitting a PanelModel, and the camera that looks at it, to captures."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor, nn
from torch.nn import functional

from holoserve.calibration.procedures.model.camera_map import COARSE_CELLS, CameraMap, warps
from holoserve.calibration.procedures.model.splines import SplineMap, Window, spline_basis
from holoserve.calibration.procedures.setup import SATURATED
from holoserve.optics.beam import Shape, frequencies, phasors
from holoserve.optics.crosstalk import Crosstalk, border_distances, shares_of
from holoserve.optics.levels import Levels
from holoserve.optics.panel_model import PanelModel

TILE = 144, 208  # at most
GUARD_PX = 14
FLOOR = 0.004  # of saturation, under the square root: about the read noise
OUTLIER = 0.05  # in amplitude. Dust on the sensor pulls no harder than this
SOFTEST, HARDEST = 0.012, 0.0015  # the width of the iris's edge, in cycles a pixel, as the fit begins and ends
RESPONSE_CELLS = 12
TRIED_CAPTURES = 2
SAMPLED_PX = 4  # to each side of a place, by the blur and the interpolation


@dataclass(frozen=True)
class Shot:
    levels: Levels
    readings: Tensor  # at the map's pixels


@dataclass(frozen=True)
class CameraTile:
    window: Window  # all of the panel that lights it
    grid: Shape
    points: Tensor  # indices into the map


def tiles_of(shape: Shape, places: Tensor, walk_px: float) -> list[CameraTile]:
    margin, tiles = math.ceil(walk_px) + GUARD_PX, []
    counts = [math.ceil(length / max(most, 3 * margin)) for length, most in zip(shape, TILE, strict=True)]
    edges = (
        np.linspace(0, length, count + 1).round().astype(int).tolist()
        for length, count in zip(shape, counts, strict=True)
    )
    for (top, bottom), (left, right) in itertools.product(*map(itertools.pairwise, edges)):
        points = (
            ((places >= torch.tensor([top, left])) & (places < torch.tensor([bottom, right]))).all(1).nonzero()[:, 0]
        )
        rows = slice(max(0, top - margin), min(shape[0], bottom + margin))
        columns = slice(max(0, left - margin), min(shape[1], right + margin))
        height, width = (2 * next_fast_len(side // 2 + margin + 1, real=True) for side in (bottom - top, right - left))
        if len(points) > 500:
            tiles.append(CameraTile((rows, columns), (height, width), points))
    return tiles


def _part(values: Tensor, window: Window) -> Tensor:
    return values[window] if values.ndim else values


def values_at(plane: Tensor, places: Tensor) -> Tensor:
    """At (n, 2) rows and columns."""
    at = (2 * places / (torch.tensor(plane.shape) - 1) - 1).flip(1)[None, None]
    return functional.grid_sample(plane[None, None], at, "bicubic", "border", align_corners=True).flatten()


def _doubled_around(spectrum: Tensor, places: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse FFT with twice the samples each way, but only around these places on it, and the places within that.

    The rest is a tile's margin, and over half of its area. Both come with their axes swapped, which spares a copy.
    """
    field, corner = spectrum.T, []
    for line in places.detach().nan_to_num().T:
        length = 2 * field.shape[1]
        first = int((line.min() - SAMPLED_PX).clamp(0, length - SAMPLED_PX))
        last = int((line.max() + SAMPLED_PX + 1).clamp(first + SAMPLED_PX, length))
        field = torch.fft.ifft(field, length)[:, first:last].T
        corner.append(first)
    return field, (places - torch.tensor(corner)).flip(1)


def _summed(layers: nn.ModuleList, window: Window) -> Tensor:
    return torch.stack([layer(window) for layer in layers]).sum(0)


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


class PanelFit(nn.Module):
    """Each parameter is a change from the prior. Maps come in layers, so that a smooth change is quick to learn."""

    def __init__(self, prior: PanelModel, camera: CameraMap, distance_mm: float) -> None:
        super().__init__()
        assert prior.crosstalk
        self.prior, self.camera, self.edge_width = prior, camera, SOFTEST
        self._distance_mm, self._iris, shape = distance_mm, prior.beam.iris or 1.0, prior.shape
        coarse, fine = max(shape) / COARSE_CELLS, max(9, max(shape) / 100)
        cells = coarse, math.sqrt(coarse * fine), fine
        self.aberration = nn.ModuleList(SplineMap(shape, cell) for cell in cells)
        self.profile = nn.ModuleList(SplineMap(shape, cell) for cell in (max(shape), *cells))
        # Against the modulated light, in which it needn't wait for the aberration to be found.
        self.unmodulated = nn.ModuleList(SplineMap(shape, cell, 2) for cell in cells)
        self._response_basis = spline_basis(len(prior.response), len(prior.response) / RESPONSE_CELLS)
        self.response, self.stroke = _parameter(self._response_basis.shape[1]), _parameter(3)
        self._widths = torch.tensor(prior.crosstalk.rms_px[::-1]).clamp(min=0.15)
        self.widths, self.edges = _parameter(2), _parameter(2, *border_distances().shape)
        self.distance, self.iris, self.iris_centre = _parameter(), _parameter(), _parameter(2)
        self.warp, self.curvature, self.blur, self.dark = _parameter(8), _parameter(3), _parameter(), _parameter()

    @property
    def distance_mm(self) -> Tensor:
        return self._distance_mm + self.distance

    @property
    def iris_size(self) -> Tensor:
        return self._iris + self.iris

    @property
    def px_a_radian(self) -> float:
        """How far a slope of a radian a pixel moves the light at the camera."""
        return self.prior.beam.to_pixels(self._distance_mm) * self.prior.beam.wavelength_px / math.tau

    def panel(self, window: Window) -> PanelModel:
        prior = self.prior
        y, x = (
            (torch.arange(side)[part] - side / 2) / (max(prior.shape) / 2)
            for side, part in zip(prior.shape, window, strict=True)
        )
        bowl = self.curvature[0] * y[:, None] ** 2 + self.curvature[1] * torch.outer(y, x) + self.curvature[2] * x**2
        aberration = _part(prior.aberration, window) + _summed(self.aberration, window)[0] + bowl
        profile = _part(prior.profile, window) * _summed(self.profile, window)[0].exp()
        maps = profile, aberration, torch.complex(*_summed(self.unmodulated, window)) * phasors(aberration)
        return PanelModel((len(y), len(x)), prior.beam, self._response(), self._crosstalk(), *maps)

    def places(self, points: Tensor | slice) -> Tensor:
        """A bowl and the camera's scale do nearly the same, so the scale follows the bowl."""
        places, shape = self.camera.places[points], self.prior.shape
        slopes = self.curvature[[0, 1, 1, 2]].view(2, 2) * (1 + torch.eye(2)) * (2 / max(shape)) ** 2
        return (
            places + warps(places, shape) @ self.warp + (places - torch.tensor(shape) / 2) @ slopes * self.px_a_radian
        )

    def spectrum(self, levels: Levels, tile: CameraTile) -> Tensor:
        spectrum: Tensor = torch.fft.fft2(self.panel(tile.window).light_of(levels[tile.window]), tile.grid)
        return spectrum

    def intensity(self, spectrum: Tensor, tile: CameraTile, places: Tensor) -> Tensor:
        """At these places behind the iris."""
        beam = self.prior.beam
        fy, fx = (one.float() for one in frequencies(tile.grid))
        squared, radius = fy**2 + fx**2, beam.wavelength_px**-1
        turns = -squared / (radius + (radius**2 - squared).clamp(min=0).sqrt())
        centre = torch.tensor(beam.iris_centre) + self.iris_centre
        from_centre = ((fy - centre[0]) ** 2 + (fx - centre[1]) ** 2 + 1e-9).sqrt()
        passed = torch.sigmoid(((self.iris_size / 2 - from_centre) / self.edge_width).clamp(min=-20))
        # Moved so that the window lies in the middle of the grid.
        corner = [(length - part.stop - part.start) / 2 for length, part in zip(tile.grid, tile.window, strict=True)]
        shift = fy * (corner[0] + tile.window[0].start) + fx * (corner[1] + tile.window[1].start)
        spectrum = spectrum * passed * phasors(math.tau * (turns * (self.distance_mm * beam.to_pixels(1)) - shift))
        # The intensity has twice the field's bandwidth. Leaving the spectrum off centre changes only the phase.
        field, places = _doubled_around(torch.fft.fftshift(spectrum), 2 * (places + torch.tensor(corner)))
        real, imaginary = torch.view_as_real(field).unbind(-1)
        fine = real * real + imaginary * imaginary
        beside = fine.roll(1, 0) + fine.roll(-1, 0) + fine.roll(1, 1) + fine.roll(-1, 1)
        return 16 * values_at((1 - 4 * self.blur) * fine + self.blur * beside, places)

    def amplitudes(self, intensity: Tensor, readings: Tensor) -> tuple[Tensor, Tensor]:
        """As predicted and as captured. Each capture has its own gain, since lasers flicker."""
        readings, dark = readings.float(), self.dark.clamp(min=-FLOOR / 2)
        linear = readings < SATURATED
        gain = ((readings - dark) * linear).sum().clamp(min=1e-4) / (intensity * linear).sum().clamp(min=1e-9)
        predicted = (gain * intensity.clamp(min=0) + dark).minimum(torch.where(linear, math.inf, readings))
        return (predicted + FLOOR).sqrt(), (readings.clamp(min=0) + FLOOR).sqrt()

    def compare(self, capture: Shot, tile: CameraTile) -> tuple[Tensor, Tensor]:
        intensity = self.intensity(self.spectrum(capture.levels, tile), tile, self.places(tile.points))
        return self.amplitudes(intensity, capture.readings[tile.points])

    def roughness(self) -> Tensor:
        """Holds still what the captures say nothing about."""
        maps = [(self.aberration[1:], 3e-4), (self.profile[1:], 3e-4), (self.unmodulated, 3e-4)]
        layers = sum(weight * one.square().mean() for group, weight in maps for one in group.parameters())
        return layers + 1e-4 * (self.edges.square().mean() + self.response.diff(n=2).square().mean())

    @torch.no_grad()
    def remove_tilt(self) -> None:
        """A tilt, with the iris and the camera moved to match, gives the same captures. But it would steer the beam."""
        shape, sources = self.prior.shape, self.camera.sources
        change = self.panel((slice(None), slice(None))).aberration - self.prior.aberration
        plane = torch.cat([sources, torch.ones(len(sources), 1)], 1).double()
        slopes = torch.linalg.lstsq(plane, values_at(change, sources)[:, None].double()).solution[:2, 0].float()
        coefficients = next(self.aberration.parameters())
        down, across = (
            torch.arange(count) * ((side - 1) / (count - 3))
            for count, side in zip(coefficients.shape[1:], shape, strict=True)
        )
        coefficients.sub_(slopes[0] * down[:, None] + slopes[1] * across)
        self.iris_centre.sub_(slopes / math.tau)
        self.warp[[0, 3]] -= slopes * self.px_a_radian

    def rates(self) -> list[tuple[Sequence[Tensor], float]]:
        """About a hundredth of how wrong each may be at first."""
        return [
            *(([one], rate) for one, rate in zip(self.aberration.parameters(), (0.03, 0.02, 0.008), strict=True)),
            *(([one], rate) for one, rate in zip(self.profile.parameters(), (0.01, 0.005, 0.003, 0.002), strict=True)),
            (list(self.unmodulated.parameters()), 0.004),
            ([self.response, self.warp], 0.01),
            ([self.stroke, self.distance], 0.02),
            ([self.curvature], 0.1),
            ([self.widths, self.edges, self.blur], 0.005),
            ([self.iris, self.iris_centre], 5e-4),
            ([self.dark], 3e-4),
        ]

    def _response(self) -> Tensor:
        share = self.prior.response.nan_to_num() / (2 * self.prior.half_stroke) - 0.5
        bends = torch.stack([2 * share, (math.pi * share).cos(), (math.tau * share).sin()], 1) @ self.stroke
        return self.prior.response + bends + self._response_basis @ self.response

    def _crosstalk(self) -> Crosstalk:
        distances, taper = border_distances(), (-1.5 * border_distances().abs()).exp()
        # Moving the whole kernel would only move the picture.
        changes = taper * (self.edges - (self.edges * taper).sum((1, 2), keepdim=True) / taper.sum())
        gaussians = torch.special.ndtr(distances / (self._widths * self.widths.exp())[:, None, None])
        return Crosstalk(*shares_of(gaussians + changes))


def _correlation(first: Tensor, second: Tensor) -> float:
    return float(torch.corrcoef(torch.stack([first, second]))[0, 1].nan_to_num())


class _Trials:
    """Sets a parameter by trying values on part of one tile, since descent finds some only from nearby."""

    def __init__(
        self,
        fit: PanelFit,
        captures: Sequence[Shot],
        tiles: Sequence[CameraTile],
        places: Callable[[Tensor], Tensor],
    ) -> None:
        tile = max(tiles, key=lambda one: len(one.points))
        self._fit, self._captures, self._places = fit, captures[:TRIED_CAPTURES], places
        self._tile = replace(tile, points=tile.points[:: len(tile.points) // 5000 + 1])

    @torch.no_grad()
    def choose(self, parameter: Tensor, changes: Tensor, *, at_panel: bool = False) -> None:
        """`at_panel` says that the parameter changes the light that leaves the panel."""
        fit, tile, spectra = self._fit, self._tile, list[Tensor]()

        def likeness(value: Tensor) -> float:
            parameter.copy_(value)
            if at_panel or not spectra:
                spectra[:] = [fit.spectrum(capture.levels, tile) for capture in self._captures]
            lights = [fit.intensity(one, tile, self._places(tile.points)) for one in spectra]
            readings = [capture.readings[tile.points] for capture in self._captures]
            return sum(_correlation(*pair) for pair in map(fit.amplitudes, lights, readings, strict=True))

        parameter.copy_(max(parameter + changes, key=likeness))

    def choose_iris(self) -> None:
        iris = self._fit.prior.beam.iris or 1
        self.choose(self._fit.iris, torch.linspace(0.5 * iris, min(1.6 * iris, 1.3), 23) - self._fit.iris_size.detach())


@torch.no_grad()
def starting_fit(prior: PanelModel, camera: CameraMap, captures: Sequence[Shot], guess_mm: float) -> PanelFit:
    beam, reach_mm = prior.beam, 1.6 * abs(guess_mm) + 5
    rough, iris = PanelFit(prior, camera, 0), beam.iris or 1
    tiles = tiles_of(prior.shape, camera.sources, beam.to_pixels(reach_mm) * beam.wavelength_px * iris / 2)

    def walk_px() -> Tensor:
        """Of the fringes, from the steered beam."""
        return torch.tensor(camera.aim) * (rough.distance * beam.to_pixels(1) * beam.wavelength_px)

    trials = _Trials(rough, captures, tiles, lambda points: camera.sources[points] + walk_px())
    depth_mm = 4 / (math.pi * beam.wavelength_px * iris**2) / beam.to_pixels(1)  # of focus
    trials.choose(rough.distance, torch.linspace(-reach_mm, reach_mm, min(201, math.ceil(3 * reach_mm / depth_mm))))
    for reach_rad, (term, share) in itertools.product((4, 1), enumerate((1, 0.5, 0.25))):
        trials.choose(rough.stroke[term], torch.linspace(-1, 1, 9) * reach_rad * share, at_panel=True)
    trials.choose_iris()
    trials.choose(rough.distance, torch.linspace(-1, 1, 11) * max(depth_mm, reach_mm / 100))
    camera = replace(camera, places=camera.places + walk_px(), sources=camera.sources + walk_px(), aim=(0.0, 0.0))
    fit = PanelFit(prior, camera, float(rough.distance))
    fit.stroke.copy_(rough.stroke)
    fit.iris.copy_(rough.iris)
    if abs(fit.px_a_radian) > 2:  # nearer the panel, a bend says more about the camera's lens
        next(fit.aberration.parameters()).copy_(camera.bend / fit.px_a_radian)
    return fit


def descend(
    fit: PanelFit, captures: Sequence[Shot], tiles: Sequence[CameraTile], steps: int, on_step: Callable[[], object]
) -> None:
    groups = [{"params": parameters, "lr": rate} for parameters, rate in fit.rates()]
    optimiser, random = torch.optim.Adam(groups, betas=(0.85, 0.995), eps=1e-12, fused=True), np.random.default_rng(0)
    # Each part of a map is seen only when its tile has its turn, and then takes a step that much longer.
    slowing = min(1, 2 / math.sqrt(len(tiles)))
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: slowing * min((step + 1) / (5 * len(tiles)), (1 - step / steps) ** 1.5 + 0.005)
    )
    turns = itertools.chain.from_iterable(random.permutation(len(tiles)) for _ in itertools.count())
    for step, tile in zip(range(steps), turns, strict=False):
        fit.edge_width = SOFTEST * (HARDEST / SOFTEST) ** min(1, 1.5 * step / steps)
        if step == steps // 4:  # while the model was out of register, a small iris's blur suited it best
            _Trials(fit, captures, tiles, fit.places).choose_iris()
        predicted, captured = fit.compare(captures[int(random.integers(len(captures)))], tiles[tile])
        optimiser.zero_grad()
        torch.autograd.backward(functional.huber_loss(predicted, captured, delta=OUTLIER) + fit.roughness())
        optimiser.step()
        schedule.step()
        on_step()
    fit.remove_tilt()
