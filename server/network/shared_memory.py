"""The shared memory that the server owns and leases to clients on the same host."""

import contextlib
import os
import secrets
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from holoserve.protocol.arrays import Bytes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.segments import FOLDER, NAME_PREFIX, NONCE_BYTES, map_segment
from holoserve.server.queues import Signal

if sys.platform == "linux":
    import fcntl

POOL_BYTES = 2**30
MAX_SLOTS = 64
NAME_BYTES = 8


def _unlink(segment: SharedMemory) -> None:
    segment.close()
    with contextlib.suppress(FileNotFoundError):  # logind clears /dev/shm when its user logs out
        segment.unlink()


def _create(name: str, nbytes: int, removal: contextlib.ExitStack) -> None:
    # The resource tracker removes it if this process alone is killed.
    removal.callback(_unlink, SharedMemory(name, create=True, size=nbytes))
    if sys.platform == "linux":
        file = removal.enter_context((FOLDER / name).open("r+b"))
        fcntl.flock(file, fcntl.LOCK_EX)  # says that its server lives, even to one in another container
        os.posix_fallocate(file.fileno(), 0, nbytes)  # or a full /dev/shm would kill the client when it writes


def remove_orphans() -> None:
    """Those of a server that was killed together with its resource tracker."""
    if sys.platform == "linux":
        for path in FOLDER.glob(f"{NAME_PREFIX}{'[0-9a-f]' * 2 * NAME_BYTES}"):
            with contextlib.suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


@dataclass
class Slot:
    """No slot is ever leased twice, so a former holder can't write into a frame."""

    name: str
    nonce: str
    payload: Bytes
    removal: contextlib.ExitStack
    freed: Signal | None = None  # once its latest frame has been read
    released: bool = False

    @classmethod
    def create(cls, nbytes: int, leased: Sequence[Slot], pin: Callable[[Bytes], Bytes]) -> Slot:
        if nbytes + sum(len(slot.payload) for slot in leased) > POOL_BYTES or len(leased) >= MAX_SLOTS:
            raise HoloserveError("pool_full", "The shared-memory pool is full. Send the array in the message.")
        name = NAME_PREFIX + secrets.token_hex(NAME_BYTES)
        with contextlib.ExitStack() as removal:
            try:
                _create(name, NONCE_BYTES + nbytes, removal)
                nonce, payload = map_segment(name, nbytes)
            except OSError as error:
                message = f"No shared memory is to be had: {error.strerror}. Send the array in the message."
                raise HoloserveError("pool_full", message) from None
            nonce[:] = np.frombuffer(secrets.token_bytes(NONCE_BYTES), np.uint8)
            return cls(name, nonce.tobytes().hex(), pin(payload), removal.pop_all())

    @property
    def busy(self) -> bool:
        return self.freed is not None and not self.freed.done()

    def release(self) -> None:
        """A frame in flight keeps its own mapping."""
        self.released = True
        self.removal.close()
