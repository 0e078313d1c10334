"""Reading the file that `send` and `encode` are given."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Kind

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")


def read_input(options: Namespace) -> tuple[Kind, NDArray[Any], dict[str, Any]]:
    """The kind, the array, and the options that go with them."""
    return *read_file(options.file, options.kind), {
        "full_scale": options.full_scale,
        "distance_mm": options.distance_mm,
    }


def read_file(path: Path, kind: Kind | None) -> tuple[Kind, NDArray[Any]]:
    if path.suffix.lower() == ".npy":
        return _read_array(path, kind)
    if kind in ("field", "phase"):
        raise HoloserveError("bad_file", f"A picture holds no {kind}. Use --as levels for a hologram, or a .npy file.")
    return ("levels", _read_levels(path)) if kind == "levels" else ("image", read_picture(path))


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and those under it, less hidden files."""
    found = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in PICTURE_SUFFIXES]
    if not found:
        raise HoloserveError("bad_file", f"{folder} holds no pictures. Give a folder of {', '.join(PICTURE_SUFFIXES)}.")
    return found


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        remedy = "Give a picture such as PNG or JPEG, or an array saved by numpy.save."
        raise HoloserveError("bad_file", f"Can't read {path}: {error}. {remedy}") from None


def _read_array(path: Path, kind: Kind | None) -> tuple[Kind, NDArray[Any]]:
    with _reading(path):
        array = np.lib.format.open_memmap(path, "r")
    if kind is None and array.dtype.kind != "c":
        message = f"{path} holds {array.dtype}. Say what it is with --as image, --as phase or --as levels."
        raise HoloserveError("bad_file", message)
    return kind or "field", np.asarray(array)


def read_picture(path: Path) -> NDArray[Any]:
    with _reading(path), Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
        # Converting the deep modes would clip them to 8 bits.
        if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
            grey = image.mode in ("1", "L")
            image = image.convert("RGBA" if image.has_transparency_data else "L" if grey else "RGB")
        picture = np.asarray(image)
        if picture.dtype.kind == "i" or (picture.dtype.kind == "f" and not 0 <= picture.min() <= picture.max() <= 1):
            raise ValueError("its values have no known white; save it with 8 or 16 bits, or as floats from 0 to 1")
    return picture.astype(picture.dtype.newbyteorder("="))


def _read_levels(path: Path) -> NDArray[Any]:
    picture = read_picture(path)
    if picture.ndim == 2:
        return picture
    if (picture[..., 3:] != 255).any():
        raise HoloserveError("bad_file", f"{path} is partly transparent, which levels can't be. Save it opaque.")
    return picture[..., :3].transpose(2, 0, 1)
