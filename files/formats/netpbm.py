"""Binary PGM and PPM, and PFM. Pillow would cut their colour to 8 bits, and reads no colour PFM."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from holoserve.files.colour import LINEAR
from holoserve.files.raster import Raster, check_size

GAP = rb"(?:\s|#[^\n]*\n)+"
HEADER = re.compile(rb"P(.)%s(\d+)%s(\d+)%s(\S+)\s" % (GAP, GAP, GAP))
LINE_END = re.compile(rb"[ \t\r]*\n")


def has_pages(path: Path) -> bool:
    return False


def decode(path: Path) -> Iterator[Raster]:
    data = path.read_bytes()
    if not (header := HEADER.match(data)):
        raise ValueError("its header is damaged")
    width, height, scale, floats = int(header[2]), int(header[3]), float(header[4]), header[1] in b"fF"
    check_size(width, height)
    dtype = np.dtype(("<f4" if scale < 0 else ">f4") if floats else "u1" if scale < 256 else ">u2")
    shape, start = (height, width, 3 if header[1] in b"6F" else 1), header.end()
    length = int(np.prod(shape)) * dtype.itemsize
    # The header should end with one byte, but some writers end their lines with more.
    if not header[0].endswith(b"\n") and (rest := LINE_END.match(data, start)) and rest.end() + length <= len(data):
        start = rest.end()
    if start + length > len(data):
        raise ValueError("it is cut short")
    if data[start + length :].strip():
        raise ValueError("it holds more than the one picture that its header describes")
    samples = np.ndarray(shape, dtype, data, start).astype(dtype.newbyteorder("="))
    yield Raster(path, samples[::-1], LINEAR) if floats else Raster(path, samples, stated_white=int(scale))
