"""What the user has chosen to look at. None of it changes the panel."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from holoserve.optics.beam import Shape
from holoserve.pipeline.preview import Pair, Region
from holoserve.protocol.messages import DEFAULT_DISTANCE_MM, MAX_DISTANCE_MM

LightKind = Literal["near", "far", "spectrum"]

LARGEST_PIXEL = 32  # of the window's, across one of the panel's
MOST_STOPS = 20


@dataclass(frozen=True)
class View:
    """A `picture` is the rows and columns of all that a pane can show."""

    pane: Shape
    light: LightKind | None = None  # None suits each frame
    focus_mm: float = DEFAULT_DISTANCE_MM
    stops: int = 0  # of exposure
    zoom: int = 1
    centre: Pair = 0.5, 0.5

    def scale(self, picture: Shape) -> float:
        """Once zoomed in past single pixels it is whole, so that they are all the same size."""
        scale = self.zoom * min(room / length for room, length in zip(self.pane, picture, strict=True))
        return round(scale) if self.zoom > 1 and scale > 1 else scale

    def framed(self, picture: Shape) -> tuple[Region, Shape]:
        """The part of the picture that is in sight, and the pixels that show it."""
        wholes = [max(1, round(length * self.scale(picture))) for length in picture]
        rows, columns = map(min, wholes, self.pane, strict=True)
        axes = zip(wholes, (rows, columns), self.centre, strict=True)
        top, left = (min(max(round(at * whole - seen / 2), 0), whole - seen) / whole for whole, seen, at in axes)
        return ((top, left), (rows / wholes[0], columns / wholes[1])), (rows, columns)

    def panned(self, picture: Shape, by_px: Pair) -> Self:
        (corner, size), shape = self.framed(picture)
        down, across = (at + own * (0.5 + by / n) for at, own, by, n in zip(corner, size, by_px, shape, strict=True))
        return replace(self, centre=(down, across))

    def zoomed(self, picture: Shape, inwards: bool, about_px: Pair = (0, 0)) -> Self:
        """What lies `about_px` from the pane's centre stays there."""
        if inwards and self.scale(picture) >= LARGEST_PIXEL:
            return self
        zoomed = replace(self.panned(picture, about_px), zoom=self.zoom * 2 if inwards else max(1, self.zoom // 2))
        axes = zip(zoomed.centre, about_px, picture, strict=True)
        down, across = (at - by / (length * zoomed.scale(picture)) for at, by, length in axes)
        return replace(zoomed, centre=(down, across))

    def refocused(self, by_mm: float) -> Self:
        return replace(self, focus_mm=min(max(self.focus_mm + by_mm, -MAX_DISTANCE_MM), MAX_DISTANCE_MM))

    def exposed(self, by_stops: int) -> Self:
        return replace(self, stops=min(max(self.stops + by_stops, -MOST_STOPS), MOST_STOPS))
