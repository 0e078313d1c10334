"""Reading the file that `send` and `encode` are given."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Kind


def read_input(options: Namespace) -> tuple[Kind, NDArray[Any], dict[str, Any]]:
    """The kind, the array, and the options that go with them."""
    path, kind = options.file, options.kind
    try:
        kind, array = _read_array(path, kind) if path.suffix.lower() == ".npy" else _read_picture(path, kind or "image")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        remedy = "Give a picture such as PNG or JPEG, or an array saved by numpy.save."
        raise HoloserveError("bad_file", f"Can't read {path}: {error}. {remedy}") from None
    return kind, array, {"full_scale": options.full_scale, "distance_mm": options.distance_mm}


def _read_array(path: Path, kind: Kind | None) -> tuple[Kind, NDArray[Any]]:
    array = np.lib.format.open_memmap(path, "r")
    if kind is None and array.dtype.kind != "c":
        message = f"{path} holds {array.dtype}. Say what it is with --as image, --as phase or --as levels."
        raise HoloserveError("bad_file", message)
    return kind or "field", np.asarray(array)


def _read_picture(path: Path, kind: Kind) -> tuple[Kind, NDArray[Any]]:
    if kind in ("field", "phase"):
        raise HoloserveError("bad_file", f"A picture holds no {kind}. Use --as levels for a hologram, or a .npy file.")
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
    # Converting the deep modes would clip them to 8 bits.
    if image.mode not in ("I", "F") and not image.mode.startswith("I;16"):
        grey = image.mode in ("1", "L")
        image = image.convert("RGBA" if image.has_transparency_data else "L" if grey else "RGB")
    array = np.asarray(image)
    if kind == "levels" and array.ndim == 3:
        if (array[..., 3:] != 255).any():
            raise HoloserveError("bad_file", f"{path} is partly transparent, which levels can't be. Save it opaque.")
        array = array[..., :3].transpose(2, 0, 1)
    return kind, array
