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

POOL_BYTES = 2**30
MAX_SLOTS = 64


@dataclass
class Slot:
    name: str
    client: bytes
    nonce: str
    payload: Bytes
    segment: SharedMemory
    busy: bool = False  # a frame in it is waiting or being encoded

    def free(self) -> None:
        self.busy = False


class Pool:
    """Used by the socket loop alone. No slot is ever leased twice, so a former holder can't write into a frame."""

    def __init__(self, pin: Callable[[Bytes], Bytes]) -> None:
        self._pin = pin
        self._slots: dict[str, Slot] = {}

    def lease(self, client: bytes, nbytes: int) -> Slot:
        leased = sum(len(slot.payload) for slot in self._slots.values())
        if leased + nbytes > POOL_BYTES or len(self._slots) >= MAX_SLOTS:
            raise HoloserveError("pool_full", "The shared-memory pool is full. Send the array in the message.")
        name, segment = NAME_PREFIX + secrets.token_hex(8), None
        try:
            # The resource tracker removes it even if this process is killed.
            segment = SharedMemory(name, create=True, size=NONCE_BYTES + nbytes)
            if sys.platform == "linux":  # or a full /dev/shm would kill the client with SIGBUS when it writes
                with (FOLDER / name).open("r+b") as file:
                    os.posix_fallocate(file.fileno(), 0, segment.size)
            nonce, payload = map_segment(name, nbytes)
        except OSError as error:
            if segment:
                _remove(segment)
            message = f"No shared memory is to be had: {error.strerror}. Send the array in the message."
            raise HoloserveError("pool_full", message) from None
        nonce[:] = np.frombuffer(secrets.token_bytes(NONCE_BYTES), np.uint8)
        self._slots[name] = Slot(name, client, nonce.tobytes().hex(), self._pin(payload), segment)
        return self._slots[name]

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
            _remove(self._slots.pop(slot.name).segment)


def _remove(segment: SharedMemory) -> None:
    segment.close()
    with contextlib.suppress(FileNotFoundError):  # logind clears /dev/shm when its user logs out
        segment.unlink()
