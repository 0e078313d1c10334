"""Writing levels and pictures."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from holoserve.optics.levels import Levels
from holoserve.optics.pictures import levels_to_picture
from holoserve.protocol.files import replacing

LEVEL_SUFFIXES = (".npy", ".png", ".bmp")  # lossless only


def write_picture(path: Path, picture: NDArray[np.uint8]) -> None:
    with replacing(path) as scratch:
        Image.fromarray(picture).save(scratch, compress_level=1)


def write_levels(path: Path, levels: Levels) -> None:
    if path.suffix.lower() == ".npy":
        with replacing(path) as scratch, scratch.open("wb") as file:
            np.save(file, levels)
    else:
        write_picture(path, levels_to_picture(levels))
