"""HEIC, as phones save it. libheif joins the tiles, crops them and turns them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pillow_heif import open_heif

from holoserve.files.colour import SRGB, Space
from holoserve.files.raster import Raster, check_size


def has_pages(path: Path) -> bool:
    return len(open_heif(path)) > 1


def decode(path: Path) -> Iterator[Raster]:
    for index in range(len(open_heif(path))):
        image = open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)[index]  # anew, or it keeps every page
        check_size(*image.size)
        info: dict[str, Any] = image.info
        codes = info.get("nclx_profile")
        space = Space.of_codes(codes["color_primaries"], codes["transfer_characteristics"]) if codes else SRGB
        yield Raster(
            path,
            np.atleast_3d(np.asarray(image)),
            info.get("icc_profile") or space,
            stated_white=2 ** info["bit_depth"] - 1,
            premultiplied=image.premultiplied_alpha,
        )
