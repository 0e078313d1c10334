"""The window's two pictures: the phase on the panel, and its light."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import convolve1d

from holoserve.cli.window.view import LightKind, View
from holoserve.optics.beam import Shape
from holoserve.optics.levels import Levels
from holoserve.optics.pictures import levels_to_picture
from holoserve.pipeline.preview import WHOLE, Pair, Preview, Region, Seen, as_picture

SPECTRUM_DECADES = 6  # about light that is spread evenly
MOST_METERED = 1024  # pixels across
IRIS_INK, CROSS_PX = (255, 210, 60), 5


@dataclass(frozen=True)
class Pane:
    title: str
    image: Image.Image
    picture: Shape  # all that it could show


def phase_pane(levels: Levels, preview: Preview, view: View) -> Pane:
    """Levels are picked, since a mean of phases means nothing."""
    picture = levels.shape[1], levels.shape[2]
    region, shape = view.framed(picture)
    for axis, (start, size, count, length) in enumerate(zip(*region, shape, picture, strict=True), start=1):
        levels = levels.take(((start + size * (np.arange(count) + 0.5) / count) * length).astype(int), axis)
    image = Image.fromarray(levels_to_picture(preview.simulator.eight_bits(levels)))
    title = "Phase on the panel"
    if view.zoom > 1:
        (top, left), (bottom, right) = np.rint(np.cumsum(region, 0) * picture).astype(int)
        title += f": columns {left} to {right - 1}, rows {top} to {bottom - 1}"
    return Pane(title, image, picture)


@dataclass(frozen=True)
class Lit:
    """One frame's light, which any zoom and exposure can be drawn from."""

    kind: LightKind
    focus_mm: float
    seen: Seen
    picture: Shape
    preview: Preview

    @classmethod
    def of(cls, cycle: Levels, preview: Preview, kind: LightKind, focus_mm: float) -> Self:
        rows, columns = cycle.shape[-2:]
        if kind == "near":
            return cls(kind, focus_mm, preview.near_field(cycle, focus_mm), (rows, columns), preview)
        return cls(kind, focus_mm, preview.far_field(cycle), (max(rows, columns),) * 2, preview)

    def pane(self, view: View) -> Pane:
        return Pane(self._title(view), self._image(view, *view.framed(self.picture)), self.picture)

    def in_full(self, view: View) -> Image.Image:
        """What the pane shows, with at least a pixel for each sample."""
        region, shape = view.framed(self.picture)
        rows, columns = (max(n, round(size * own)) for n, size, own in zip(shape, region[1], self.picture, strict=True))
        return self._image(view, region, (rows, columns))

    def _title(self, view: View) -> str:
        lands = "in the picture" if self.kind != "near" and self.preview.simulator.supports else "within the iris"
        names = {
            "near": f"Near field at {self.focus_mm:g} mm",
            "far": "Far field",
            "spectrum": f"Spectrum, over {SPECTRUM_DECADES} decades",
        }
        exposure = f", exposed {'x' if view.stops > 0 else '1/'}{2 ** abs(view.stops)}" * bool(view.stops)
        return f"{names[self.kind]}{exposure}: {self.seen.efficiency:.1%} {lands}"

    def _image(self, view: View, region: Region, shape: Shape) -> Image.Image:
        light = self._averaged(region, shape)
        if self.kind != "spectrum":
            white = self.seen.white or self._white(light, region)
            return Image.fromarray(as_picture(light.numpy(), white / 2.0**view.stops))
        shades = (light * 2.0**view.stops).log10_().div_(SPECTRUM_DECADES).add_(0.5).clamp_(0, 1).mul_(255)
        image = Image.fromarray(levels_to_picture(shades.round_().byte().numpy())).convert("RGB")
        self._mark(ImageDraw.Draw(image), region, shape)
        return image

    def _averaged(self, region: Region, shape: Shape) -> torch.Tensor:
        light = self.seen.averaged(region, shape)
        if self.kind == "far" and self.seen.white is None and shape[1] < region[1][1] * self.picture[1]:
            for axis in (1, 2):  # or a spot would be one pixel, and dimmer where it lay between two
                light = convolve1d(light, [0.25, 0.5, 0.25], axis)
        return torch.from_numpy(light)

    def _white(self, light: torch.Tensor, region: Region) -> float:
        """Half of all the light is in pixels under half of white, so one bright zero order can't darken the rest."""
        if region != WHOLE:  # or dark parts would brighten as they came into sight
            side = min(round(light.shape[1] / region[1][0]), self.picture[0], MOST_METERED)
            light = self._averaged(WHOLE, (side, side))
        ranked = np.sort(light.amax(0).numpy(), axis=None)
        summed = ranked.cumsum(dtype=float)
        return max(min(float(ranked[-1]), 2 * float(ranked[summed.searchsorted(summed[-1] / 2)])), 1.0)

    def _mark(self, draw: ImageDraw.ImageDraw, region: Region, shape: Shape) -> None:
        """The iris, and the zero order."""

        def place(at: Pair, beyond: float = 0) -> tuple[float, float]:
            y, x = ((one + beyond - start) / size * n for one, start, size, n in zip(at, *region, shape, strict=True))
            return x, y

        for centre, radius in self.preview.irises():
            draw.ellipse([place(centre, -radius), place(centre, radius)], outline=IRIS_INK)
        x, y = place((0.5, 0.5))
        for across, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):  # with a gap, which leaves the order itself in sight
            draw.line([(x + across * far, y + down * far) for far in (CROSS_PX, 2 * CROSS_PX)], IRIS_INK)
