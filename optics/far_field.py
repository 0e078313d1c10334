"""The part of the far field that holds a picture."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from holoserve.optics.beam import CPU, Shape
from holoserve.optics.fourier import fresh_field, transform_

# The bench layout at the shortest wavelength, in cycles a pixel. The picture sits wholly above the zero order, so
# that its conjugate falls below, and stops short of Nyquist, where the pixel's envelope has eaten the light.
BENCH_WIDTH, BENCH_HEIGHT, BENCH_GAP = 0.64, 0.36, 0.04

Block = tuple[slice, slice]


@dataclass(frozen=True)
class Support:
    """A rectangle of far-field samples. `top` and `left` count from the zero order; row 0 is at the top."""

    panel: Shape
    shape: Shape
    top: int
    left: int

    @classmethod
    def whole(cls, panel: Shape) -> Support:
        """All of the far field, as fftshift lays it out."""
        return paper_support(panel, panel)

    def within(self, outer: Support) -> Block:
        """Its rows and columns in an array that covers `outer`."""
        top, left = self.top - outer.top, self.left - outer.left
        return slice(top, top + self.shape[0]), slice(left, left + self.shape[1])

    @property
    def full_amplitude(self) -> float:
        """Of each sample, when all of the panel's light falls evenly on the support."""
        return math.sqrt(math.prod(self.panel) / math.prod(self.shape))

    def indices(self, device: torch.device = CPU) -> tuple[Tensor, Tensor]:
        """Signed sample numbers of its rows and of its columns."""
        rows, columns = (torch.arange(length, device=device) for length in self.shape)
        return self.top + rows, self.left + columns

    def to_panel(self, far: Tensor, spare: Tensor | None = None) -> Tensor:
        """The panel's field, with the same energy, for a far field that is dark outside the support.

        `spare` is a field that may be used up, to save fresh memory.
        """
        field = (fresh_field(self.panel, far.device) if spare is None else spare).zero_()
        for own, place in self._blocks():
            torch.mul(far[own], math.prod(self.panel) ** -0.5, out=field[place])
        return self.from_spectrum_(field)

    def from_spectrum_(self, field: Tensor) -> Tensor:
        """The inverse FFT of a spectrum that is dark outside the support. Only the CPU uses it up."""
        if not field.is_cpu:  # a third faster than both axes at once, but it leaves the result in column order
            return transform_(transform_(field, (1,), inverse=True), (0,), inverse=True)
        for _, columns in self._runs(1):  # the others are empty
            transform_(field[:, columns], (0,), inverse=True)
        return transform_(field, (1,), inverse=True)

    def from_panel_(self, field: Tensor) -> Tensor:
        """The far field inside the support, with the panel's energy kept. `field` is used up."""
        far, field = fresh_field(self.shape, field.device), transform_(field, (1,) if field.is_cpu else (0, 1))
        if field.is_cpu:
            for _, columns in self._runs(1):  # the others aren't wanted
                transform_(field[:, columns], (0,))
        for own, place in self._blocks():
            torch.mul(field[place], math.prod(self.panel) ** -0.5, out=far[own])
        return far

    def _blocks(self) -> list[tuple[Block, Block]]:
        """Its part in each quadrant, as a block of itself and one of the FFT's order."""
        return [((own_y, own_x), (y, x)) for own_y, y in self._runs(0) for own_x, x in self._runs(1)]

    def _runs(self, axis: int) -> list[tuple[slice, slice]]:
        """The support's negative and other frequencies, each as a slice of itself and one of the FFT's order."""
        start, count, length = (self.top, self.left)[axis], self.shape[axis], self.panel[axis]
        split = min(max(-start, 0), count)
        runs = [(0, split, start + length), (split, count, start)]
        return [(slice(first, last), slice(first + shift, last + shift)) for first, last, shift in runs if first < last]

    def envelope(self, steering: tuple[float, float] = (0, 0)) -> Tensor:
        """The amplitude that a square pixel sends to each sample, once it is steered by these cycles a pixel."""
        axes = zip(self.indices(), self.panel, steering, strict=True)
        return torch.outer(*(torch.sinc(samples / length + cycles) for samples, length, cycles in axes))


def paper_support(panel: Shape, shape: Shape | None = None) -> Support:
    """Centred, and by default half the panel each way."""
    rows, columns = shape or (panel[0] // 2, panel[1] // 2)
    return Support(panel, (rows, columns), -(rows // 2), -(columns // 2))


def bench_support(panel: Shape, shortest_over_own_wavelength: float) -> Support:
    """The same angles for every wavelength, with the panel's aspect."""
    scale = shortest_over_own_wavelength
    height = min(BENCH_HEIGHT, BENCH_WIDTH * panel[0] / panel[1])
    width = height * panel[1] / panel[0]
    top, bottom = (round(-edge * scale * panel[0]) for edge in (BENCH_GAP + height, BENCH_GAP))
    half_width = round(width * scale * panel[1] / 2)
    return Support(panel, (max(1, bottom - top), 2 * half_width + 1), top, -half_width)
