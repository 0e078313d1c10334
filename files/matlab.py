"""MATLAB's files, from v4 to v7.3."""

import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import matlab

HEADER_BYTES = 128
MATRIX, COMPRESSED = 14, 15  # the types of element that hold others
DATA_TYPES = (*range(1, 8), 9, 12, 13, 16, 17, 18)
CHARACTERS, SPARSE, LAST_NUMERIC = 4, 5, 15  # classes of array
COMPLEX_FLAG = 0x800


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With the fields of MATLAB's structs as name.field."""
    for name, value in variables.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _hdf5_variables(path: Path) -> dict[str, Any]:
    """MATLAB's v7.3 has its axes reversed, Re and Im as a record, and logicals as bytes."""
    import h5py

    variables = {}

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#") and item.attrs.get("MATLAB_class") != b"char":
            array = item[...].T.squeeze()
            array = array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array
            variables[name.replace("/", ".")] = array != 0 if item.attrs.get("MATLAB_class") == b"logical" else array

    with h5py.File(path) as file:
        file.visititems(take)
    return variables


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    """The type and the content of each."""
    at = 0
    while at < len(data):
        kind, length = struct.unpack_from(f"{order}2I", data, at)
        if kind >> 16:  # up to four bytes share their tag's eight
            yield kind & 0xFFFF, data[at + 4 : at + 8]
            at += 8
        elif at + 8 + length > len(data):
            raise ValueError("it is cut short")
        else:
            yield kind, data[at + 8 : at + 8 + length]
            at += 8 + length + (0 if kind == COMPRESSED else -length % 8)


def _check_matrix(content: memoryview, order: str) -> None:
    """SciPy trusts each element's type and size. A wrong one crashes the process, or keeps it busy for minutes."""
    if not (elements := list(_elements(content, order))):
        return
    (flags,) = struct.unpack_from(f"{order}I", elements[0][1])
    holds_numbers = CHARACTERS <= (array_class := flags & 0xFF) <= LAST_NUMERIC
    if array_class <= LAST_NUMERIC:
        shape = np.frombuffer(elements[1][1], f"{order}u4").tolist()
        # Flags, shape and name come first. A sparse array then has two lists of indices.
        fewest = 3 + holds_numbers * (1 + 2 * (array_class == SPARSE) + bool(flags & COMPLEX_FLAG))
        if not shape or len(elements) < fewest or (array_class != SPARSE and math.prod(shape) > len(content)):
            raise ValueError("it is damaged")
    for kind, inner in elements:
        if kind == MATRIX and not holds_numbers:
            _check_matrix(inner, order)
        elif kind not in DATA_TYPES:
            raise ValueError("it is damaged, or half copied")


def _checked_and_inflated(data: bytes) -> bytes:
    """A file of v5 to v7."""
    order, parts = "<" if data[HEADER_BYTES - 2 : HEADER_BYTES] == b"IM" else ">", [memoryview(data)[:HEADER_BYTES]]
    for kind, content in _elements(memoryview(data)[HEADER_BYTES:], order):
        variables = _elements(memoryview(zlib.decompress(content)), order) if kind == COMPRESSED else [(kind, content)]
        for kind, content in variables:
            if kind != MATRIX:
                raise ValueError("it is damaged, or half copied")
            _check_matrix(content, order)
            parts += [memoryview(struct.pack(f"{order}2I", MATRIX, len(content))), content]
    return b"".join(parts)


def read_variables(path: Path) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"):  # about objects, and about what the second reading drops
        if (version := matlab.matfile_version(path)[0]) == 2:
            return _hdf5_variables(path)
        data = _checked_and_inflated(path.read_bytes()) if version == 1 else path.read_bytes()
        # MATLAB stores whole doubles and logicals as bytes, which would pass for grey levels. SciPy restores their
        # class only at the cost of any imaginary part.
        stored, classed = (
            dict(_flattened(matlab.loadmat(io.BytesIO(data), simplify_cells=True, mat_dtype=own)))
            for own in (False, True)
        )
    return {name: value if np.iscomplexobj(value) else classed[name] for name, value in stored.items()}
