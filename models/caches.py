"""What is kept between runs. Whatever goes wrong with it costs only the time to make it again."""

import contextlib
import hashlib
import os
from pathlib import Path

import platformdirs

from holoserve.protocol.files import replacing

DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return Path(os.environ.get("HOLOSERVE_CACHE") or platformdirs.user_cache_dir("holoserve"))


def read_cached(path: Path, origin: bytes = b"") -> bytes | None:
    """None if it is missing, damaged, or made from another `origin`."""
    with contextlib.suppress(OSError):
        saved = path.read_bytes()
        if hashlib.sha256(origin + saved[DIGEST_BYTES:]).digest() == saved[:DIGEST_BYTES]:
            return saved[DIGEST_BYTES:]
    return None


def write_cached(path: Path, content: bytes, origin: bytes = b"") -> None:
    with contextlib.suppress(OSError), replacing(path) as scratch:
        scratch.write_bytes(hashlib.sha256(origin + content).digest() + content)
