"""Arrays as NumPy and MATLAB save them. Nothing is ever unpickled."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.files.reporting import bad_file, open_regular, reading
from holoserve.protocol.messages import MAX_ARRAY_BYTES

ARRAY_SUFFIXES = (".npy", ".npz", ".mat")


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def _variables(path: Path) -> dict[str, Any]:
    open_regular(path).close()
    suffix = path.suffix.lower()
    if suffix == ".npy":
        # Mapping lets a huge file be refused unread. But a mapped file that is then overwritten kills the process.
        mapped = np.asarray(np.lib.format.open_memmap(path, "r"))
        return {path.stem: mapped if mapped.nbytes > MAX_ARRAY_BYTES else np.load(path, allow_pickle=False)}
    if suffix == ".npz":
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as saved:
            return dict(saved)
    from holoserve.files.matlab import read_variables

    return read_variables(path)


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
