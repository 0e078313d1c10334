"""Spots as matrix products. A tilt and a lens are both separable, so N spots are (H x N)(N x W), with no FFT."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.optics.beam import Shape
from holoserve.optics.crosstalk import GATHERED, OFFSETS, PLACES, Crosstalk, gathering

WAVES_AT_ONCE = 512  # their phases are worked out in double precision, which would take much memory for all

Numbers = NDArray[np.float64]


def waves_along(x: Tensor, tilts: Numbers, bends: Numbers) -> Tensor:
    """(n, len(x)) phasors of tilt x - bend x^2 turns, where x is in pixels from the centre."""
    length, device = len(x), x.device
    terms, powers = torch.from_numpy(np.stack([tilts, -bends], 1)).to(device), torch.stack([x, x * x])
    waves = torch.empty((len(terms), length), dtype=torch.complex64, device=device)
    for part, out in zip(terms.split(WAVES_AT_ONCE), waves.split(WAVES_AT_ONCE), strict=True):
        radians = (part @ powers).frac_().float().mul_(math.tau)
        torch.complex(radians.cos(), radians.sin(), out=out)
    return waves


def distinct(tilts: Numbers, bends: Numbers) -> tuple[NDArray[np.complex128], NDArray[np.intp]]:
    """The different waves along one axis, as tilt + i bend, and which of them each spot has."""
    return np.unique(np.asarray(tilts.round(12) + 1j * bends, np.complex128), return_inverse=True)


def unmodelled_envelope(crosstalk: Crosstalk | None, tilts: Numbers) -> Numbers:
    """The power that arrives at each tilt, over what the panel's model gives."""
    if crosstalk is None:
        return np.asarray(np.sinc(tilts).prod(1) ** 2)
    # The model's filters go astray near Nyquist. For a faint wave it is known by how much.
    envelope = np.ones(len(tilts))
    for shares, cycles in zip(crosstalk, tilts.T, strict=True):
        at_places, modelled = (
            np.exp(1j * math.tau * np.outer(cycles, np.arange(taps.shape[1]) - taps.shape[1] // 2)) @ taps.numpy().T
            for taps in (shares, gathering(GATHERED))
        )
        exact = np.exp(-1j * math.tau * np.outer(cycles, OFFSETS.numpy())) / PLACES
        envelope *= np.abs((at_places * exact).sum(1) / (at_places * modelled).sum(1)) ** 2
    return envelope


@dataclass(frozen=True)
class SpotWaves:
    """Spots that share rows and columns share their waves, so a 32 x 32 grid costs as much as 32 spots."""

    down: Tensor  # (n, H)
    across: Tensor  # (m, W)
    shared: tuple[Tensor, Tensor] | None  # each spot's wave of each. None if every spot has its own

    @classmethod
    def of(
        cls,
        shape: Shape,
        tilts: Numbers,
        bends: Numbers,
        device: torch.device,
        pixels: tuple[Tensor, Tensor] | None = None,
    ) -> Self:
        """For (N, 2) cycles a pixel, down and across, and (N,) lenses in turns a pixel squared.

        `pixels` are the only rows and columns that it is to cover.
        """
        lines = pixels or [torch.arange(length, device=device) for length in shape]
        y, x = (own.double() - (length - 1) / 2 for own, length in zip(lines, shape, strict=True))
        (down, rows), (across, columns) = (distinct(one, bends) for one in tilts.T)
        if min(len(down), len(across)) * (1 + max(len(down), len(across)) / min(len(y), len(x))) >= len(tilts):
            return cls(waves_along(y, tilts[:, 0], bends), waves_along(x, tilts[:, 1], bends), None)
        return cls(
            waves_along(y, down.real, down.imag),
            waves_along(x, across.real, across.imag),
            (torch.from_numpy(rows).to(device), torch.from_numpy(columns).to(device)),
        )

    @property
    def shape(self) -> Shape:
        return self.down.shape[1], self.across.shape[1]

    @property
    def width(self) -> int:
        """Of the product, which sets its cost."""
        return min(len(self.down), len(self.across))

    def sampled(self, rows: Tensor, columns: Tensor | None = None) -> Self:
        """On only these pixels."""
        across = self.across if columns is None else self.across.index_select(1, columns)
        return replace(self, down=self.down.index_select(1, rows), across=across)

    def light(self, amplitudes: Tensor, out: Tensor | None = None) -> Tensor:
        """The (H, W) sum of the spots' waves, with these complex amplitudes."""
        if self.shared is None:
            return torch.mm((self.down * amplitudes[:, None]).T, self.across, out=out)
        table = amplitudes.new_zeros((len(self.down), len(self.across))).index_put_(self.shared, amplitudes)
        light: Tensor = torch.linalg.multi_dot([self.down.T, table, self.across], out=out)
        return light

    def amplitudes(self, light: Tensor) -> Tensor:
        """What (H, W) light sends to the centre of each spot, where 1 is all of an even beam."""
        if self.shared is None:
            return (self.down.conj() @ light).mul_(self.across.conj()).sum(1) / light.numel()
        table: Tensor = torch.linalg.multi_dot([self.down.conj(), light, self.across.mH])
        return table[self.shared] / light.numel()

    def overlaps(self, beam: tuple[Tensor, Tensor] | None) -> Tensor:
        """(N, N): what each column's spot sends to the centre of each row's. `beam` is its factor on each axis."""
        product = torch.ones((), device=self.down.device)
        for axis, waves in enumerate((self.down, self.across)):
            own = (waves if beam is None else waves * beam[axis]) @ waves.mH / waves.shape[1]
            product = product * (own if self.shared is None else own[self.shared[axis]][:, self.shared[axis]])
        return product.T
