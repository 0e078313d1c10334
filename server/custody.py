"""Who may change the panel, while one client holds it or plays a sequence."""

from holoserve.protocol.errors import HoloserveError
from holoserve.server.sequences import Run


class Custody:
    """Used by the socket loop alone."""

    def __init__(self) -> None:
        self._holder: bytes | None = None
        self._playing: tuple[bytes, Run] | None = None
        self._overruled: set[bytes] = set()

    @property
    def held(self) -> bool:
        return self._holder is not None

    @property
    def run(self) -> Run | None:
        """The sequence that is playing."""
        return self._playing[1] if self._playing and not self._playing[1].over else None

    def is_held_by(self, client: bytes) -> bool:
        return self._holder == client

    def check(self, client: bytes) -> None:
        if client in self._overruled:
            message = "Another client blanked the panel, which ended this one's hold. Let go, and hold it again."
            raise HoloserveError("hold_lost", message)
        if self._holder not in (None, client):
            raise HoloserveError("held", "Another client holds the panel. Try again later; blank always gets through.")
        if self.run and self._playing and self._playing[0] != client:
            raise HoloserveError("held", "Another client's sequence is playing. Try again later; blank stops it.")

    def hold(self, client: bytes) -> None:
        self.check(client)
        self._holder = client

    def unhold(self, client: bytes) -> None:
        self._overruled.discard(client)
        if self._holder != client:
            cause = "another client blanked it, or this connection was lost"
            raise HoloserveError("hold_lost", f"The panel was not held throughout: {cause}. Repeat the exposure.")
        self._holder = None

    def play(self, client: bytes, run: Run) -> None:
        self.stop_playing()
        self._playing = client, run

    def stop_playing(self) -> None:
        if self._playing:
            self._playing[1].stop.set()

    def overrule(self, client: bytes) -> None:
        """Black is the safe state, so anyone may ask for it at any time."""
        if self._holder and self._holder != client:
            self._overruled.add(self._holder)
            self._holder = None

    def part(self, client: bytes) -> None:
        self._overruled.discard(client)
        self._holder = None if self._holder == client else self._holder
        if self._playing and self._playing[0] == client:
            self.stop_playing()
            self._playing = None
