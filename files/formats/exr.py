"""OpenEXR: linear light, in layers of named channels, and the depth that renderers put beside it."""

import io
from collections import deque
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import OpenEXR

from holoserve.files.colour import BT709, Space
from holoserve.files.raster import Array, Raster, check_size
from holoserve.files.reporting import bad_file

MAIN_LAYERS = ("", "combined", "image", "rgba", "rgb", "beauty")  # by the last part of the name
DEPTH_NAMES = ("z", "depth")
NOTHING_HIT = 1e9  # Blender's background is at 1e10, or at the largest half float

# The library prints its own remarks on a damaged file, which a loop should not repeat in each round.
_damaged = deque[int](maxlen=256)


class Layer(NamedTuple):
    planes: list[Array]
    header: dict[str, Any]

    def samples(self, outside: float) -> Array:
        """The display window. The stored pixels may be a part of it, or reach beyond it."""
        (shown, last), (stored, _) = self.header["displayWindow"], self.header["dataWindow"]
        data, size, corner = np.dstack(self.planes), (last - shown + 1)[::-1], (stored - shown)[::-1]
        samples = np.full((*size, data.shape[2]), outside, np.float32)
        start, stop = corner.clip(0, size), (corner + data.shape[:2]).clip(0, size)
        samples[tuple(map(slice, start, stop, strict=True))] = data[
            tuple(map(slice, start - corner, stop - corner, strict=True))
        ]
        return samples


def _parts(data: bytes) -> Any:
    headers = OpenEXR.File(io.BytesIO(data), header_only=True).parts
    for part in headers:
        for first, last in (part.header["displayWindow"], part.header["dataWindow"]):
            check_size(*(int(end) - int(start) + 1 for start, end in zip(first, last, strict=True)))
    with redirect_stdout(None):
        parts = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    return parts if len(parts) == len(headers) else None


def _layers(path: Path) -> dict[str, Layer]:
    """Each group of R, G and B under its prefix, and every channel under its whole name."""
    data = path.read_bytes()
    if (_damaged and hash(data) in _damaged) or not (parts := _parts(data)):
        _damaged.append(hash(data))
        raise ValueError("it is damaged or cut short")
    layers = {}
    for part in parts:
        planes = {name: channel.pixels for name, channel in part.channels.items()}
        if "RY" in planes or any(plane.dtype.kind not in "fu" for plane in planes.values()):
            raise ValueError("it holds deep samples, or luminance and chroma")
        if len(parts) > 1:
            planes = {name if "." in name else f"{part.name()}.{name}": plane for name, plane in planes.items()}
        for name, plane in planes.items():
            layers[name] = Layer([plane], part.header)
            for colours in ("RGB", "rgb"):
                if name.rpartition(".")[2] == colours[0] and all(name[:-1] + one in planes for one in colours):
                    layers[name[:-2]] = Layer([planes[name[:-1] + one] for one in colours], part.header)
    return layers


def _chosen(path: Path, layers: dict[str, Layer], name: str | None, option: str, *ranks: list[str]) -> Layer:
    """The named one, or else the only one of the best rank that has any."""
    likely = next(filter(None, ranks), []) if name is None else [name]
    if len(likely) == 1 and likely[0] in layers:
        return layers[likely[0]]
    cause = "doesn't show which layer is meant" if name is None else f"has no layer {name!r}"
    raise bad_file(f"{path} {cause}. Give {option} one of: {', '.join(map(repr, filter(None, layers)))}.")


def has_pages(path: Path) -> bool:
    return False


def decode_layer(path: Path, name: str | None, option: str) -> Raster:
    """Its colours are premultiplied in linear light, so without their alpha they lie on black."""
    layers = _layers(path)
    coloured = [one for one, layer in layers.items() if len(layer.planes) == 3]
    main = [one for one in coloured if one.rpartition(".")[2].lower() in MAIN_LAYERS]
    others = [one for one in layers if one != "A"]
    layer = _chosen(path, layers, name, option, main, coloured, [one for one in others if one == "Y"], others)
    return Raster(path, layer.samples(0), Space(tuple(layer.header.get("chromaticities", BT709)), 1.0))


def decode(path: Path) -> Iterator[Raster]:
    yield decode_layer(path, None, "--variable")


def decode_depth(path: Path, name: str | None, option: str) -> Array:
    """With NaN where the renderer hit nothing."""
    layers = _layers(path)
    # The Z of a normal or a position has an X beside it, and a depth saved as colour has the same value three times.
    named = [
        one
        for one in layers
        if (one.rpartition(".")[2].lower() in DEPTH_NAMES or one.lower().endswith("depth.v"))
        and one[:-1] + "X" not in layers
    ]
    coloured = [one for one, layer in layers.items() if len(layer.planes) == 3]
    layer = _chosen(path, layers, name, option, named, coloured, [one for one in layers if one != "A"])
    depth = layer.samples(np.nan)
    depth[depth >= (np.finfo(np.float16).max if layer.planes[0].dtype == np.float16 else NOTHING_HIT)] = np.nan
    return depth
