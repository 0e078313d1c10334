"""Where the pictures and the words lie in the window."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache

from PIL import Image, ImageDraw, ImageFont

from holoserve.optics.beam import Shape
from holoserve.protocol.messages import printable

Size = tuple[int, int]  # width, height
Colour = tuple[int, int, int]
Line = Sequence[tuple[str, Colour]]

MARGIN, HEAD, LINE = 12, 34, 22
FOOT_LINES = 4
BACKGROUND, INK, WARNING, ALARM = (28, 30, 34), (215, 218, 224), (255, 200, 70), (255, 95, 85)
KEY_PX = 130  # the width of the keys' names in their list


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(15)


@lru_cache(maxsize=256)
def _lettering(text: str) -> Image.Image:
    text = printable(text, 400)
    mask = Image.new("L", (round(_font().getlength(text)) + 1, LINE))
    ImageDraw.Draw(mask).text((0, LINE // 2), text, 255, _font(), "lm")
    return mask


def _write(window: Image.Image, left: int, top: int, line: Line) -> None:
    for text, colour in line:
        window.paste(colour, (left, top), mask := _lettering(text))
        left += mask.width + 2 * MARGIN


def size_for(pane: Shape, foot_lines: int = FOOT_LINES) -> Size:
    return 2 * pane[1] + 3 * MARGIN, pane[0] + HEAD + foot_lines * LINE + MARGIN


def pane_in(size: Size, foot_lines: int = FOOT_LINES) -> Shape:
    width, height = size_for((0, 0), foot_lines)
    return max(1, size[1] - height), max(1, (size[0] - width) // 2)


def pane_at(size: Size, x: int, y: int) -> tuple[int, tuple[float, float]]:
    """Which pane is nearest to a point, and how far down and across that is from its centre."""
    (rows, columns), place = pane_in(size), int(x > size[0] / 2)
    return place, (y - HEAD - rows / 2, x - MARGIN - place * (columns + MARGIN) - columns / 2)


def compose(size: Size, panes: Sequence[tuple[str, Image.Image]], foot: Sequence[Line]) -> Image.Image:
    """Each pane has a title and a picture."""
    (rows, columns), window = pane_in(size, len(foot)), Image.new("RGBA", size, BACKGROUND)
    for place, (title, image) in enumerate(panes):
        left = MARGIN + place * (columns + MARGIN)
        window.paste(image, (left + (columns - image.width) // 2, HEAD + (rows - image.height) // 2))
        _write(window, left, (HEAD - LINE) // 2, [(title, INK)])
    for place, line in enumerate(foot):
        _write(window, MARGIN, HEAD + rows + MARGIN // 2 + place * LINE, line)
    return window


def list_keys(window: Image.Image, groups: Mapping[str, Sequence[tuple[str, str]]]) -> None:
    """Over the panes, with a column for each group."""
    rows, columns = pane_in(window.size)
    window.paste(BACKGROUND, (0, 0, window.width, HEAD + rows))
    for place, (title, keys) in enumerate(groups.items()):
        left = MARGIN + place * (columns + MARGIN)
        _write(window, left, (HEAD - LINE) // 2, [(title, INK)])
        for row, (name, meaning) in enumerate(keys):
            _write(window, left, HEAD + row * LINE, [(name, WARNING)])
            _write(window, left + KEY_PX, HEAD + row * LINE, [(meaning, INK)])
