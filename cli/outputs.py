"""Writing levels and pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from holoserve.optics.levels import Levels
from holoserve.optics.pictures import levels_to_picture
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

LEVEL_SUFFIXES = (".npy", ".png", ".bmp")  # lossless only


def check_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise HoloserveError("bad_file", f"Can't write {path}. End it in {', '.join(suffixes)}.")


def check_not_input(output: Path, source: Path) -> None:
    if output.resolve() == source.resolve():
        raise HoloserveError("bad_file", f"Writing {output} would destroy the input. Choose another name.")


def write_figure(path: Path, figure: Any) -> None:
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=100)


def write_picture(path: Path, picture: NDArray[Any]) -> None:
    with replacing(path) as scratch:
        Image.fromarray(picture).save(scratch, compress_level=1)


def write_levels(path: Path, levels: Levels) -> None:
    if path.suffix.lower() == ".npy":
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, levels)
    elif levels.ndim > 3:
        raise HoloserveError("bad_file", f"A cycle of {len(levels)} holograms is no one picture. Write it as .npy.")
    elif levels.itemsize > 1 and (len(levels) > 1 or path.suffix.lower() != ".png"):
        raise HoloserveError(
            "bad_file", f"{path} can't hold 10-bit levels. Write .npy, .png for one laser, or --signal."
        )
    else:
        write_picture(path, levels_to_picture(levels))
