"""Arrays as NumPy and MATLAB save them. Nothing is ever unpickled."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.files.reporting import bad_file, reading
from holoserve.protocol.messages import MAX_ARRAY_BYTES

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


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


def _matlab_variables(path: Path) -> dict[str, Any]:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:
        return _hdf5_variables(path)
    # MATLAB stores whole doubles and logicals as bytes, which would pass for grey levels. SciPy restores their class
    # only at the cost of any imaginary part.
    stored, classed = (
        dict(_flattened(matlab.loadmat(path, simplify_cells=True, mat_dtype=own))) for own in (False, True)
    )
    return {name: value if np.iscomplexobj(value) else classed[name] for name, value in stored.items()}


def _variables(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        # Mapping lets a huge file be refused unread. But a mapped file that is then overwritten kills the process.
        mapped = np.asarray(np.lib.format.open_memmap(path, "r"))
        return {path.stem: mapped if mapped.nbytes > MAX_ARRAY_BYTES else np.load(path, allow_pickle=False)}
    if suffix == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            return dict(saved)
    with warnings.catch_warnings(action="ignore"):  # about objects, and about what the second reading drops
        return _matlab_variables(path)


def read_array(path: Path, variable: str | None, option: str) -> NDArray[Any]:
    """The named variable, or the only one with rows and columns. `option` is how a user names it."""
    with reading(path, "Save plain numeric arrays, with numpy.save, numpy.savez or MATLAB's save (-v7 or -v7.3)."):
        variables = _variables(path)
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
        raise bad_file(f"{path} holds no array of numbers with rows and columns.")
    listing = ", ".join(f"{name!r} ({array.dtype} {array.shape})" for name, array in arrays.items())
    cause = f"has no array {variable!r}" if variable else "holds several arrays"
    raise bad_file(f"{path} {cause}. Give {option} one of: {listing}.")
