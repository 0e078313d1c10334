"""Phases, in radians, and pictures for aligning a bench. x runs to the right and y down, from the panel's centre."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from holoserve.optics.beam import Beam, Shape
from holoserve.optics.propagation import propagate

TILE = 256
Tilt = tuple[float, float]  # cycles a pixel: down, and to the right


def _centred(shape: Shape) -> tuple[Tensor, Tensor]:
    y, x = (torch.arange(length, dtype=torch.float64) - (length - 1) / 2 for length in shape)
    return y[:, None], x[None, :]


def black(shape: Shape) -> Tensor:
    """Neighbours cancel, which throws the light to the corners of the far field."""
    return (torch.arange(shape[0])[:, None] + torch.arange(shape[1]) + 1) % 2 * math.pi + math.pi / 2


def grating(shape: Shape, tilt: Tilt) -> Tensor:
    y, x = _centred(shape)
    return math.tau * tilt[0] * y + math.tau * tilt[1] * x


def ramps(shape: Shape, tilt: Tilt) -> tuple[Tensor, Tensor]:
    """A grating as the sum of a phase for each row and one for each column, wrapped to fit single precision."""
    down, across = (axis.flatten() * cycles for axis, cycles in zip(_centred(shape), tilt, strict=True))
    return (down - down.round()).float() * math.tau, (across - across.round()).float() * math.tau


def lens(shape: Shape, beam: Beam, dioptres: float) -> Tensor:
    """A positive one converges."""
    y, x = _centred(shape)
    return (y**2 + x**2) * (-math.pi * dioptres / (beam.wavelength_px * beam.to_pixels(1e3)))


def steepest_of_lens(shape: Shape, beam: Beam, dioptres: float) -> Tilt:
    per_pixel = abs(dioptres) / (beam.wavelength_px * beam.to_pixels(1e3))
    return per_pixel * shape[0] / 2, per_pixel * shape[1] / 2


def vortex(shape: Shape, charge: int) -> Tensor:
    return charge * torch.atan2(*_centred(shape))


def gaussian_beam(shape: Shape, diameter_px: float) -> Tensor:
    """Its amplitude. The diameter is where its intensity has fallen to 1 / e^2."""
    y, x = ((axis / (diameter_px / 2)).square().neg().exp().float() for axis in _centred(shape))
    return y * x


def noll_orders(index: int) -> tuple[int, int]:
    """The radial and the azimuthal order of a Zernike term. The second is negative for a sine."""
    radial = math.ceil((math.sqrt(8 * index + 1) - 3) / 2)
    place = index - radial * (radial + 1) // 2
    azimuthal = 2 * ((place - radial % 2) // 2) + radial % 2
    return radial, -azimuthal if index % 2 else azimuthal


def zernike(shape: Shape, terms: Sequence[float]) -> Tensor:
    """Noll's terms from the first, each in radians RMS over the circle through the panel's corners."""
    y, x = (axis / (math.hypot(*shape) / 2) for axis in _centred(shape))
    # As coefficients of y^i x^j, the whole panel is two matrix products.
    most = noll_orders(max(1, len(terms)))[0]
    powers = torch.zeros((most + 1, most + 1), dtype=torch.float64)
    for index, weight in enumerate(terms, start=1):
        radial, azimuthal = noll_orders(index)
        turns, rings = abs(azimuthal), (radial - abs(azimuthal)) // 2
        weight *= math.sqrt((radial + 1) * (2 if turns else 1))
        for ring in range(rings + 1):  # the radial polynomial, in powers of r^2
            factor = (-1) ** ring * math.comb(radial - ring, ring) * math.comb(radial - 2 * ring, rings - ring)
            squares = rings - ring
            for sines in range(azimuthal < 0, turns + 1, 2):  # Re or Im of (x + i y)^turns
                angular = (-1) ** (sines // 2) * math.comb(turns, sines)
                for of_y in range(squares + 1):
                    place = sines + 2 * of_y, turns - sines + 2 * (squares - of_y)
                    powers[place] += weight * factor * angular * math.comb(squares, of_y)
    exponents = torch.arange(most + 1)
    phase: Tensor = y**exponents @ powers @ x ** exponents[:, None]
    return phase


def dot_grid(shape: Shape, count: int) -> Tensor:
    """White dots on black, `count` across the shorter side, with one in the centre."""
    spacing = min(shape) / count
    y, x = ((axis + spacing / 2) % spacing - spacing / 2 for axis in _centred(shape))
    return (torch.hypot(y, x) <= max(2, spacing / 16)).float()


def photo_like_field(shape: tuple[int, ...]) -> Tensor:
    """(C, H, W): patches, edges and grain, out of focus, with a peak near 1."""
    random = torch.Generator().manual_seed(0)
    patches = torch.rand((shape[0], TILE // 16, TILE // 16), generator=random)
    amplitude = torch.kron(patches, torch.ones(16, 16)) * (0.6 + 0.2 * torch.rand((TILE, TILE), generator=random))
    tile = propagate(amplitude, Beam(520, 8.0, 0.9), -5.0)
    return tile.tile(math.ceil(shape[1] / TILE), math.ceil(shape[2] / TILE))[:, : shape[1], : shape[2]].contiguous()


def letter_f(shape: Shape) -> Tensor:
    """White on black. No flip or turn leaves it as it was."""
    y, x = (axis / min(shape) for axis in _centred(shape))
    letter = torch.zeros(shape)
    for top, bottom, right in [(-0.35, 0.35, -0.08), (-0.35, -0.23, 0.22), (-0.06, 0.06, 0.12)]:
        letter[(y >= top) & (y <= bottom) & (x >= -0.2) & (x <= right)] = 1
    return letter
