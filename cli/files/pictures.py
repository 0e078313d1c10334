"""Picture files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from holoserve.protocol.errors import HoloserveError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
BITS_PER_SAMPLE = 258  # TIFF's tag


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """So that frame2 comes before frame10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()))


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and those under it, less hidden files."""
    found = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in PICTURE_SUFFIXES]
    if not found:
        raise HoloserveError("bad_file", f"{folder} holds no pictures. Give a folder of {', '.join(PICTURE_SUFFIXES)}.")
    return found


def _has_deep_colour(image: Any) -> bool:
    """Pillow would keep only its upper 8 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(BITS_PER_SAMPLE, ())
    return bool(image.format == "PNG" and ";16" in image.tile[0].args)


def _deep_colour(path: Path, image: Image.Image) -> NDArray[Any]:
    import imagecodecs

    picture = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(path.read_bytes())
    picture = picture if picture.shape[-1] <= 4 else np.moveaxis(picture, 0, -1)
    picture = picture[..., [0, 0, 0, 1]] if picture.shape[-1] == 2 else picture
    if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) != 1:
        planes = [Image.fromarray(plane) for plane in np.moveaxis(picture, -1, 0)]
        for plane in planes:
            plane.getexif()[ExifTags.Base.Orientation] = orientation
        picture = np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])
    return np.asarray(picture)


def read_pixels(path: Path) -> NDArray[Any]:
    """(H, W), (H, W, 3) or (H, W, 4), upright, at the file's own depth."""
    try:
        with Image.open(path) as opened:
            if _has_deep_colour(opened):
                return _deep_colour(path, opened)
            image = ImageOps.exif_transpose(opened)
            # Converting the deep modes would clip them to 8 bits.
            if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
                grey = image.mode in ("1", "L")
                image = image.convert("RGBA" if image.has_transparency_data else "L" if grey else "RGB")
            pixels = np.asarray(image)
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        remedy = "Give a picture such as PNG or JPEG, or arrays in .npy, .npz or .mat."
        raise HoloserveError("bad_file", f"Can't read {path}: {error}. {remedy}") from None
    return pixels.astype(pixels.dtype.newbyteorder("="))


def read_picture(path: Path) -> NDArray[Any]:
    picture = read_pixels(path)
    if picture.dtype.kind == "i" or (picture.dtype.kind == "f" and not 0 <= picture.min() <= picture.max() <= 1):
        remedy = "Save it with 8 or 16 bits, or as floats from 0 to 1."
        raise HoloserveError("bad_file", f"Can't read {path}: its values have no known white. {remedy}")
    return picture


def read_planes(path: Path) -> NDArray[Any]:
    """A picture that holds numbers, not sRGB: (H, W) or (H, W, 3)."""
    pixels = read_pixels(path)
    if pixels.ndim == 2:
        return pixels
    if (pixels[..., 3:] != np.iinfo(pixels.dtype).max).any():
        raise HoloserveError("bad_file", f"{path} is partly transparent, which numbers can't be. Save it opaque.")
    return pixels[..., :3]
