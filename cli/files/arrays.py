"""Arrays as NumPy and MATLAB save them. Nothing is ever unpickled."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.errors import HoloserveError

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def _flattened(variables: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """With the fields of MATLAB's structs as name.field."""
    for name, value in variables.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _variables(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {path.stem: np.asarray(np.lib.format.open_memmap(path, "r"))}
    if suffix == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            return dict(saved)
    from pymatreader import read_mat

    with warnings.catch_warnings(action="ignore"):  # about objects, which are no arrays anyway
        return dict(_flattened(read_mat(path)))


def read_array(path: Path, variable: str | None, option: str) -> NDArray[Any]:
    """The named variable, or the only one with rows and columns. `option` is how a user names it."""
    try:
        variables = _variables(path)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # the libraries' errors share no narrower base
        remedy = "Save plain numeric arrays, with numpy.save, numpy.savez or MATLAB's save (-v7 or -v7.3)."
        raise HoloserveError("bad_file", f"Can't read {path}: {error}. {remedy}") from None
    arrays = {
        name: value
        for name, value in variables.items()
        if isinstance(value, np.ndarray) and value.dtype.kind in "buifc" and value.ndim >= 2
    }
    if variable in arrays:
        return arrays[variable]
    if variable is None and len(arrays) == 1:
        return next(iter(arrays.values()))
    if not arrays:
        raise HoloserveError("bad_file", f"{path} holds no array of numbers with rows and columns.")
    listing = ", ".join(f"{name!r} ({array.dtype} {array.shape})" for name, array in arrays.items())
    cause = f"has no array {variable!r}" if variable else "holds several arrays"
    raise HoloserveError("bad_file", f"{path} {cause}. Give {option} one of: {listing}.")
