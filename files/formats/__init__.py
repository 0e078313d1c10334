"""A decoder for each family of picture files. The first bytes choose one, since a file's name may be wrong."""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from holoserve.files.raster import Raster
from holoserve.files.reporting import open_regular

SIGNATURES = {
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "exr": rb"v/1\x01",
    "netpbm": rb"P[56fF]\s",
    "heif": rb"....ftyp(he[iv][cxms]|m[is]f1(?!.*avi[fs]))",
    "pillow": rb"",
}


class Decoder(Protocol):
    def has_pages(self, path: Path) -> bool:
        """Whether it holds more than one picture, leaving aside thumbnails, masks and layers."""

    def decode(self, path: Path) -> Iterator[Raster]:
        """Each page or frame in turn."""


def format_of(path: Path) -> str:
    with open_regular(path) as file:
        start = file.read(40)
    return next(name for name, signature in SIGNATURES.items() if re.match(signature, start, re.DOTALL))


def decoder_of(path: Path) -> Decoder:
    """Its library is imported only now."""
    return cast(Decoder, import_module(f"{__name__}.{format_of(path)}"))
