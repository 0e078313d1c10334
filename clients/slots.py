"""The client's side of shared memory."""

from typing import Any
from weakref import WeakValueDictionary

from numpy.typing import NDArray

from holoserve.clients.connection import Connection
from holoserve.protocol.arrays import Bytes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import VERSION, Lease, Release
from holoserve.protocol.segments import NONCE_BYTES, map_segment


class LeasedSlots:
    """Leases slots as they are needed, and knows which ones the server may still be reading."""

    def __init__(self, connection: Connection, usable: bool) -> None:
        self._connection = connection
        self._slots: dict[str, Bytes] = {}
        self._lent: set[str] = set()
        self._lent_and_alive: WeakValueDictionary[str, Any] = WeakValueDictionary()  # whole mappings
        self.usable = usable
        self.busy: set[str] = set()

    def free_slot(self, nbytes: int) -> tuple[str, Bytes] | None:
        """A slot's name and its bytes, or None when this frame must travel in the message."""
        for name in [name for name, payload in self._slots.items() if len(payload) < nbytes]:
            del self._slots[name]
            self._release(name)
        for name, payload in self._slots.items():
            if name not in self.busy:
                return name, payload
        if slot := self._lease(max([nbytes, *map(len, self._slots.values())])):
            self._slots[slot[0]] = slot[1]
        return slot

    def lend(self, nbytes: int) -> Bytes | None:
        """The bytes of a slot that is used for nothing else while any view of them lives."""
        for name in self._lent - set(self._lent_and_alive):
            self._lent.remove(name)
            self._release(name)
        if (slot := self._lease(nbytes)) is None:
            return None
        self._lent.add(slot[0])
        self._lent_and_alive[slot[0]] = slot[1].base
        return slot[1]

    def lent_slot_of(self, array: NDArray[Any]) -> str | None:
        """The slot that this array starts at, if its bytes lie as the server would read them."""
        starts = {mapping.ctypes.data + NONCE_BYTES: name for name, mapping in self._lent_and_alive.items()}
        return starts.get(array.ctypes.data) if array.flags.c_contiguous else None

    def forget(self) -> None:
        """Never use these slots again: the server has dropped them, or may be reading any of them."""
        self._slots.clear()
        self._lent.clear()
        self._lent_and_alive.clear()

    def _release(self, name: str) -> None:
        self._connection.request(Release(v=VERSION, slot=name))

    def _lease(self, nbytes: int) -> tuple[str, Bytes] | None:
        if not self.usable:
            return None
        try:
            lease, _ = self._connection.request(Lease(v=VERSION, nbytes=nbytes))
        except HoloserveError as error:
            if error.code == "pool_full":
                return None
            raise
        try:
            nonce, payload = map_segment(lease["slot"], nbytes)
            self.usable = nonce.tobytes().hex() == lease["nonce"]
        except OSError:
            self.usable = False
        if not self.usable:  # another host, container or user
            self._release(lease["slot"])
            return None
        return lease["slot"], payload
