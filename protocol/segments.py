"""Mapping a shared-memory slot: a nonce, then the payload."""

import mmap
import re
import sys
from pathlib import Path

import numpy as np

from holoserve.protocol.arrays import Bytes

NONCE_BYTES = 64  # a whole cache line, so that the payload stays aligned
FOLDER = Path("/dev/shm")
NAME_PREFIX = "holoserve-"


def map_segment(name: str, payload_bytes: int) -> tuple[Bytes, Bytes]:
    """The nonce and the payload. The mapping lasts as long as any view of them.

    `SharedMemory(name)` won't do: it closes its mapping when it is collected, and fails to while a view lives.
    """
    if not re.fullmatch(f"{NAME_PREFIX}[0-9a-f]+", name):
        raise OSError(f"{name!r} is not the name of a slot")
    if sys.platform == "win32":
        mapping = mmap.mmap(-1, NONCE_BYTES + payload_bytes, tagname=name)
    else:
        with (FOLDER / name).open("r+b") as file:
            mapping = mmap.mmap(file.fileno(), NONCE_BYTES + payload_bytes)
    segment = np.frombuffer(mapping, np.uint8)
    return segment[:NONCE_BYTES], segment[NONCE_BYTES:]
