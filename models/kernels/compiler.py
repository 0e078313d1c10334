"""Compiling kernels for the CPU, and keeping them and CUDA's between runs.

numba's own caches would run a damaged file, raise on a full disk, and miss a change to a function in another file.
It has no public way to check them, so this replaces a private part, which the tests of damaged caches exercise.
"""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import serialize

from holoserve.models.caches import read_cached, write_cached

ROOT = Path(__file__).parents[2]


@cache
def _origin() -> bytes:
    """Of all that a kernel can take a function or a constant from."""
    sources = sorted(path for folder in ("models", "optics") for path in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


class _CheckedFiles:
    def __init__(self, folder: Path, name: str, dumps: Callable[[Any], bytes]) -> None:
        self._folder, self._name, self._dumps = folder, name, dumps
        self._origin = _origin() + f"{numba.__version__} {sys.version}".encode()

    def load(self, key: object) -> Any:
        content = read_cached(self._path(key), self._origin)
        saved_key, compiled = pickle.loads(content) if content else (None, None)
        return compiled if saved_key == key else None

    def save(self, key: object, compiled: object) -> None:
        write_cached(self._path(key), self._dumps((key, compiled)), self._origin)

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"


def keep_between_runs(dispatcher: Any, dumps: Callable[[Any], bytes]) -> None:
    """Give a kernel of numba's or of numba-cuda's a cache that is checked. `dumps` is that library's pickler."""
    try:
        dispatcher.enable_caching()
    except RuntimeError:  # there is no folder to write to
        return
    function, kept = dispatcher.py_func, dispatcher._cache
    save = kept.save_overload

    def save_if_possible(*overload: object) -> None:
        with contextlib.suppress(OSError):
            save(*overload)

    kept._cache_file = _CheckedFiles(Path(kept.cache_path), f"{function.__module__}.{function.__name__}", dumps)
    kept.save_overload = save_if_possible


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile for the CPU, free of the GIL. NaN and infinity keep their meaning."""
    flags = {"contract", "arcp", "afn", "nsz"}
    compiled = numba.njit(nogil=True, fastmath=flags, error_model="numpy")(function)
    keep_between_runs(compiled, serialize.dumps)
    return cast(Function, compiled)
