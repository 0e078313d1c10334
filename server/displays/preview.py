"""The mock window's picture: the phase map beside the light."""

from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from holoserve.optics.levels import Levels
from holoserve.optics.pictures import fit, levels_to_picture, linear_to_picture
from holoserve.pipeline.simulation import Light

MARGIN, LINE = 12, 34
BACKGROUND, INK = (28, 30, 34), (215, 218, 224)


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(15)


def _largest(shape: tuple[int, ...], pane: tuple[int, int]) -> tuple[int, int]:
    """Rows and columns of (..., H, W) `shape`, scaled to fit a pane of (rows, columns)."""
    scale = min(pane[0] / shape[-2], pane[1] / shape[-1])
    return max(1, round(scale * shape[-2])), max(1, round(scale * shape[-1]))


def compose(size: tuple[int, int], levels: Levels, light: Light, light_title: str, caption: str) -> Image.Image:
    """`size` is the window's width and height."""
    pane = max(1, size[1] - 2 * LINE), max(1, (size[0] - 3 * MARGIN) // 2)
    rows, columns = _largest(levels.shape, pane)
    # Levels are picked, since a mean of phases means nothing; light is averaged, as by an eye.
    picked = levels.take(np.arange(rows) * levels.shape[1] // rows, 1)
    phase = levels_to_picture(picked.take(np.arange(columns) * levels.shape[2] // columns, 2))
    seen = linear_to_picture(fit(light.intensity, _largest(light.intensity.shape, pane)))
    window = Image.new("RGB", size, BACKGROUND)
    draw = ImageDraw.Draw(window)
    for place, (title, picture) in enumerate([("Phase on the panel", phase), (light_title, seen)]):
        left = MARGIN + place * (pane[1] + MARGIN)
        corner = left + (pane[1] - picture.shape[1]) // 2, LINE + (pane[0] - picture.shape[0]) // 2
        window.paste(Image.fromarray(picture), corner)
        draw.text((left, LINE // 2), title, INK, _font(), "lm")
    draw.text((MARGIN, size[1] - LINE // 2), caption, INK, _font(), "lm")
    return window
