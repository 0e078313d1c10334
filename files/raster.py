"""What every decoder gives: samples as they were stored, and what the file says that they mean."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.files.colour import SRGB, Space, from_profile, from_space
from holoserve.files.reporting import bad_file, warn_once

Array = NDArray[Any]

MAX_PIXELS = 2**28 * 2 // 3  # where Pillow stops too
OVERSHOOT = 0.01  # resampling leaves floats a little outside 0 to 1


def check_size(width: int, height: int) -> None:
    """Before decoding, since a small file can claim any size."""
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"it has {width} x {height} pixels, and the limit is {MAX_PIXELS}")


def upright(pixels: Array, orientation: int) -> Array:
    """A view, turned and mirrored as this EXIF orientation says."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def own_white(samples: Array) -> int:
    return np.iinfo(samples.dtype).max if samples.dtype.kind == "u" else 1


def _contiguous(pixels: Array) -> Array:
    """And writable, for torch. NumPy copies a turned picture fastest a channel at a time."""
    if pixels.ndim == 2 or pixels[0].flags.c_contiguous:
        return np.require(pixels, None, ("C", "W"))
    return np.stack(list(np.moveaxis(pixels, -1, 0)), -1, np.empty(pixels.shape, pixels.dtype))


def _as_codes(shares: Array) -> Array:
    return np.asarray(shares.clip(0, 1) * 65535 + 0.5).astype(np.uint16)


@dataclass(frozen=True)
class Raster:
    path: Path
    samples: Array  # upright (H, W, channels): grey, RGB or CMYK, and then any alpha
    colour: Space | bytes = SRGB  # or an ICC profile
    stated_white: int | None = None  # where the samples have fewer bits than their dtype
    inked: bool = False  # CMYK
    premultiplied: bool = False
    duration_s: float | None = None  # in an animation

    @property
    def white(self) -> int:
        return self.stated_white or own_white(self.samples)

    @property
    def _colours(self) -> int:
        return 4 if self.inked else 3 if self.samples.shape[2] >= 3 else 1

    def numbers(self) -> Array:
        """(H, W) or (H, W, 3) as stored, for a file that holds levels, a phase or depths."""
        if self.inked:
            raise bad_file(f"{self.path} is CMYK, which numbers can't be. Save it as grey or RGB.")
        if (self.samples[..., self._colours :] != self.white).any():
            raise bad_file(f"{self.path} is partly transparent, which numbers can't be. Save it opaque.")
        return _contiguous(self.samples[..., :3] if self._colours == 3 else self.samples[..., 0])

    def picture(self) -> Array:
        """sRGB as (H, W), (H, W, 3) or (H, W, 4), in uint8, uint16 or floats from 0 to 1."""
        samples, count = self._standard_samples(), self._colours
        colours, alpha = samples[..., :count], samples[..., count:]
        if self.premultiplied:
            colours = _as_codes(colours / np.where(alpha > 0, alpha, np.inf))
        srgb = self._in_srgb(colours)
        if not alpha.size:
            picture = srgb if srgb.shape[2] == 3 else srgb[..., 0]
        elif srgb is colours and count == 3 and not self.premultiplied:
            picture = samples
        else:
            if alpha.dtype != srgb.dtype:
                alpha = _as_codes(alpha / own_white(alpha))
            picture = np.dstack([np.broadcast_to(srgb, (*srgb.shape[:2], 3)), alpha])
        return _contiguous(picture)

    def _standard_samples(self) -> Array:
        """In one of the server's three dtypes, and with its white."""
        samples = self.samples
        if samples.dtype.kind == "u":
            whole = samples.itemsize <= 2 and self.white == own_white(samples)
            return samples if whole else _as_codes(samples / self.white)
        if isinstance(self.colour, Space) and self.colour.transfer == 1 and samples.dtype.kind == "f":
            return np.nan_to_num(samples.astype(np.float32))
        if samples.dtype.kind != "f" or not -OVERSHOOT <= samples.min() <= samples.max() <= 1 + OVERSHOOT:
            remedy = "Save it with unsigned 8 or 16 bits, or as floats from 0 to 1."
            raise bad_file(f"Can't read {self.path}: its values have no known white. {remedy}")
        plain = self.colour == SRGB and not self.inked
        return samples.astype(np.float32).clip(0, 1) if plain else _as_codes(samples.astype(np.float32))

    def _in_srgb(self, colours: Array) -> Array:
        if isinstance(self.colour, bytes):
            try:
                return from_profile(colours, self.colour)
            except ValueError as error:
                warn_once(f"{self.path} is read without its colour profile: {error}.")
        if self.inked:
            paper = 1 - colours / np.float32(own_white(colours))
            return _as_codes(paper[..., :3] * paper[..., 3:])
        if isinstance(self.colour, bytes) or self.colour == SRGB:
            return colours
        return from_space(colours, own_white(colours), self.colour)
