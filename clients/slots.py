"""The client's side of shared memory."""

from holoserve.clients.connection import Connection
from holoserve.protocol.arrays import Bytes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import VERSION, Lease, Release
from holoserve.protocol.segments import map_segment


class LeasedSlots:
    """Leases slots as they are needed, and knows which ones the server may still be reading."""

    def __init__(self, connection: Connection, usable: bool) -> None:
        self._connection = connection
        self._slots: dict[str, Bytes] = {}
        self.usable = usable
        self.busy: set[str] = set()

    def free_slot(self, nbytes: int) -> tuple[str, Bytes] | None:
        """A slot's name and its bytes, or None when this frame must travel in the message."""
        if not self.usable:
            return None
        if any(len(payload) < nbytes for payload in self._slots.values()):
            self.release()
        for name, payload in self._slots.items():
            if name not in self.busy:
                return name, payload
        return self._lease(max([nbytes, *map(len, self._slots.values())]))

    def forget(self) -> None:
        """Never write to these slots again: the server has dropped them, or may be reading any of them."""
        self._slots.clear()

    def release(self) -> None:
        self.forget()
        self._connection.request(Release(v=VERSION))

    def _lease(self, nbytes: int) -> tuple[str, Bytes] | None:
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
            self.release()
            return None
        self._slots[lease["slot"]] = payload
        return lease["slot"], payload
