"""One session for each connection. It holds all that the connection owns, and ends all of it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import zmq

from holoserve.pipeline.frames import Stream
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Hold
from holoserve.server.displays.schedule import Player, Upload
from holoserve.server.network.shared_memory import Slot

MAX_CLIENTS = 64
MAX_WAITING = 256  # requests of one client; and replies that it hasn't read, after which they are dropped
UNREAD_BYTES = 256 * 2**20  # for all clients together

_numbers = itertools.count(1)


@dataclass(eq=False)
class Session:
    identity: bytes  # the socket's name for the connection
    descriptor: int
    name: str = field(default_factory=lambda: f"client {next(_numbers)}")  # until it gives its own
    announced: bool = False  # in the log
    admitted: bool = False  # whether it counts as one of the clients
    waiting: int = 0  # requests with no reply yet
    unread: list[tuple[int, zmq.MessageTracker]] = field(default_factory=list)  # arrays on their way, with their sizes
    slots: dict[str, Slot] = field(default_factory=dict)
    stream: Stream = field(default_factory=Stream)
    shown_at: float = 0.0
    upload: Upload | None = None
    player: Player | None = None
    hold: Hold | None = None
    hold_lost: bool = False

    @property
    def playing(self) -> bool:
        return self.player is not None and self.player.active

    def busy_slots(self, kept: Slot | None) -> list[str]:
        """Those that the encoder has yet to read, and the one that is kept for a redraw."""
        return [name for name, slot in self.slots.items() if slot.busy or slot is kept]

    def release(self, name: str | None = None) -> None:
        """End one lease, or all."""
        for leased in [one for one in self.slots if name in (None, one)]:
            self.slots.pop(leased).release()

    def end(self) -> None:
        self.release()
        self.hold = self.upload = None
        if self.player:
            self.player.stopping = True


class Sessions(dict[bytes, Session]):
    """The living sessions by identity, and the limits that they share. Only the network loop uses them."""

    @property
    def holder(self) -> Session | None:
        return next((one for one in self.values() if one.hold), None)

    def check_panel_is_free(self, session: Session) -> None:
        if session.hold_lost:
            message = "Another client blanked the panel, which ended this one's hold. Let go, and hold it again."
            raise HoloserveError("hold_lost", message)
        if self.holder not in (None, session):
            raise HoloserveError("held", "Another client holds the panel. Try again later; blank always gets through.")
        if any(one.playing for one in self.values() if one is not session):
            raise HoloserveError("held", "Another client's sequence is playing. Try again later; blank stops it.")

    def admit(self, session: Session) -> None:
        if not session.admitted and sum(one.admitted for one in self.values()) >= MAX_CLIENTS:
            raise HoloserveError("busy", f"The server has its {MAX_CLIENTS} clients. Close one, and try again.")
        session.admitted = True
        if session.waiting > MAX_WAITING:
            raise HoloserveError("busy", f"This client has {MAX_WAITING} requests waiting. Wait for their replies.")

    def reply_parts(self, session: Session, arrays: Sequence[Any]) -> list[zmq.Frame]:
        """ZeroMQ counts only messages, so a client that never reads its arrays could fill the memory."""
        if not arrays:
            return []
        for one in self.values():
            one.unread = [(nbytes, tracker) for nbytes, tracker in one.unread if not tracker.done]
        if session.unread and sum(nbytes for one in self.values() for nbytes, _ in one.unread) > UNREAD_BYTES:
            raise HoloserveError("busy", "This client has not read the arrays that it asked for. Read those first.")
        parts = [zmq.Frame(array, track=True, copy=False) for array in arrays]
        session.unread += [(len(part), part.tracker) for part in parts if part.tracker]
        return parts
