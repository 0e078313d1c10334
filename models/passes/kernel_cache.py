"""Keeping the CPU's compiled kernels between runs.

numba's own cache would run a damaged file, raise on a full disk, and miss a change to a function in another file.
"""

import contextlib
import hashlib
import pickle
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from holoserve.models.caches import read_cached, write_cached

ROOT = Path(__file__).parents[2]


@cache
def _origin() -> bytes:
    """Of all that a kernel can take a function or a constant from."""
    sources = sorted(path for folder in ("models", "optics") for path in (ROOT / folder).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


class _CheckedFiles:
    def __init__(self, folder: Path, name: str) -> None:
        self._folder, self._name, self._origin = folder, name, _origin() + f"{numba.__version__} {sys.version}".encode()

    def load(self, key: object) -> Any:
        content = read_cached(self._path(key), self._origin)
        saved_key, compiled = pickle.loads(content) if content else (None, None)
        return compiled if saved_key == key else None

    def save(self, key: object, compiled: object) -> None:
        write_cached(self._path(key), dumps((key, compiled)), self._origin)

    def _path(self, key: object) -> Path:
        return self._folder / f"{self._name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.kernel"


class _KernelCache(FunctionCache):
    def save_overload(self, sig: object, data: object) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(sig, data)  # type: ignore[no-untyped-call]


def keep_between_runs(dispatcher: Any) -> None:
    with contextlib.suppress(RuntimeError):  # there is no folder to write to
        function = dispatcher.py_func
        kept: Any = _KernelCache(function)  # type: ignore[no-untyped-call]
        kept._cache_file = _CheckedFiles(Path(kept.cache_path), f"{function.__module__}.{function.__name__}")
        dispatcher._cache = kept
