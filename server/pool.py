"""The shared memory that the server owns and leases to clients on the same host."""

import contextlib
import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.shared_memory import SharedMemory

import numpy as np

from holoserve.protocol.arrays import Bytes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.segments import FOLDER, NAME_PREFIX, NONCE_BYTES, map_segment

if sys.platform == "linux":
    import fcntl

POOL_BYTES = 2**30
MAX_SLOTS = 64
NAME_BYTES = 8


@dataclass
class Slot:
    name: str
    client: bytes
    nonce: str
    payload: Bytes
    remove: Callable[[], object]
    busy: bool = False  # a frame in it is waiting or being encoded

    def free(self) -> None:
        self.busy = False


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


def _remove_orphans() -> None:
    """Those of a server that was killed together with its resource tracker."""
    if sys.platform == "linux":
        for path in FOLDER.glob(f"{NAME_PREFIX}{'[0-9a-f]' * 2 * NAME_BYTES}"):
            with contextlib.suppress(OSError), path.open("r+b") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()


class Pool:
    """Changed by the socket loop alone. No slot is ever leased twice, so a former holder can't write into a frame."""

    def __init__(self, pin: Callable[[Bytes], Bytes]) -> None:
        _remove_orphans()
        self._pin = pin
        self._slots: dict[str, Slot] = {}

    def lease(self, client: bytes, nbytes: int) -> Slot:
        leased = sum(len(slot.payload) for slot in self._slots.values())
        if leased + nbytes > POOL_BYTES or len(self._slots) >= MAX_SLOTS:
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
            self._slots[name] = Slot(name, client, nonce.tobytes().hex(), self._pin(payload), removal.pop_all().close)
        return self._slots[name]

    def is_leased(self, name: str) -> bool:
        return name in self._slots

    def find(self, client: bytes, name: str) -> Slot:
        slot = self._slots.get(name)
        if slot is None or slot.client != client:
            raise HoloserveError("unknown_slot", "This connection holds no such slot. Lease one again.")
        if slot.busy:
            raise HoloserveError("bad_request", "That slot still holds a frame. Use one that isn't in busy_slots.")
        return slot

    def busy_slots(self, client: bytes) -> list[str]:
        return [slot.name for slot in self._slots.values() if slot.client == client and slot.busy]

    def release(self, client: bytes | None = None, name: str | None = None) -> None:
        """End one lease, one client's, or all. A frame in flight keeps its own mapping."""
        for slot in [one for one in self._slots.values() if client in (None, one.client) and name in (None, one.name)]:
            self._slots.pop(slot.name).remove()
