"""The client that renderers and lab scripts call."""

import contextlib
import os
import socket
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import PurePath
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from holoserve.clients.connection import Connection
from holoserve.clients.events import Subscription
from holoserve.clients.sender import Sender, Transport, plain
from holoserve.protocol import messages
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.keys import ClientKey
from holoserve.protocol.kinds import Kind
from holoserve.protocol.maps import join_maps, split_maps
from holoserve.protocol.messages import (
    DEFAULT_ADDRESS,
    MAX_ARRAY_BYTES,
    MAX_NAME_CHARACTERS,
    VERSION,
    FullScale,
    Playback,
    Receipt,
    Request,
    SpotUnit,
    Wait,
    printable,
)
from holoserve.protocol.spots import spot_table

SLOW_REQUESTS = (messages.Configure, messages.Save, messages.Calibration, messages.ShowPattern, messages.Played)


def _program() -> str:
    path = PurePath(sys.argv[0])
    return "python" if path.name in ("", "-", "-c") else path.parent.name if path.name == "__main__.py" else path.name


class Client:
    """A connection to a holoserve server. Every failure raises HoloserveError. Threads may share one.

    The server's log and status call it by `name`, which is by default the program's, with its process and host.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        timeout_s: float = 10,
        *,
        shared_memory: bool = True,
        key: str | PathLike[str] | None = None,
        name: str | None = None,
    ) -> None:
        name = name or _program()
        self.name = printable(f"{name} (pid {os.getpid()} on {socket.gethostname()})", MAX_NAME_CHARACTERS)
        self._connection = Connection(address, timeout_s, None if key is None else ClientKey.read(key))
        self._sender = Sender(self._connection, shared_memory)
        self._lock, self._in_call = threading.RLock(), False
        self._spare_connections: list[Connection] = []  # for black, which waits for no other call
        self._uploaded = self._holds = 0
        self._hold_id: int | str | None = None

    @property
    def transport(self) -> Transport | None:
        """How the last frame travelled."""
        return self._sender.transport

    def show_field(self, field: ArrayLike, full_scale: FullScale = "auto", wait: Wait = "presented") -> Receipt:
        """Encode and show a complex (H, W) or (C, H, W) field, or float16 with Re and Im last."""
        return self.show("field", field, full_scale=full_scale, wait=wait)

    def show_image(
        self,
        picture: ArrayLike,
        distance_mm: float | None = None,
        depth_mm: ArrayLike | None = None,
        full_scale: FullScale | None = None,
        wait: Wait = "presented",
        *,
        depth_dioptres: ArrayLike | None = None,
        bottom_up: bool = False,
    ) -> Receipt:
        """Show an sRGB (H, W), (H, W, 3) or (H, W, 4) picture, at one distance (10 mm) or with a depth a pixel."""
        place = {"distance_mm": distance_mm, "depth_mm": depth_mm, "depth_dioptres": depth_dioptres}
        return self.show("image", picture, **place, bottom_up=bottom_up, full_scale=full_scale, wait=wait)

    def show_phase(self, radians: ArrayLike, wait: Wait = "presented", *, steer: bool = True) -> Receipt:
        """Calibrate and show a phase map, without an encoder. `steer=False` leaves out the rig's steering."""
        return self.show("phase", radians, wait=wait, steer=steer)

    def show_levels(self, levels: ArrayLike, wait: Wait = "presented") -> Receipt:
        """Show grey levels bit for bit."""
        return self.show("levels", levels, wait=wait)

    def show_spots(
        self,
        angles_deg: ArrayLike,
        power: ArrayLike | None = None,
        focus_dioptres: ArrayLike | None = None,
        wait: Wait = "presented",
        *,
        laser: int | None = None,
        unit: SpotUnit = "deg",
        pattern: dict[str, Any] | None = None,
    ) -> Receipt:
        """Show spots in the far field. Each goes on from this client's last spot near it, so that it doesn't blink.

        Args:
            angles_deg: (N, 2) as x and y, which add to the rig's steering.
            power: (N,), on any scale. It is what arrives. The default is the same for all.
            focus_dioptres: (N,), as a lens at the panel's centre. A positive one converges.
            wait: How far the frame gets before this returns.
            laser: Which of three, from 0 for red. The others get black.
            unit: With "camera_px", x and y are a column and a row of the camera that `calibrate mapping` measured.
            pattern: One for every spot, such as {"name": "vortex", "charge": 2}.
        """
        options = {"power": power, "focus_dioptres": focus_dioptres, "laser": laser, "unit": unit, "pattern": pattern}
        return self.show("spots", angles_deg, **options, wait=wait)

    def show(self, kind: Kind, array: ArrayLike, **options: Any) -> Receipt:
        """Show an array of any kind. It may be changed again as soon as this returns."""
        return msgspec.convert(self._send(kind, array, **options), Receipt)

    def show_pattern(self, name: str, wait: Wait = "presented", **settings: float) -> Receipt:
        """Show an alignment pattern, with the keys of the rig's [idle]. "idle" is the rig's own.

        Patterns of phase add up, as in "vortex+grating+lens".
        """
        pattern = None if name == "idle" else plain({"name": name, **settings})
        return msgspec.convert(self._ask(messages.ShowPattern(v=VERSION, pattern=pattern, wait=wait)), Receipt)

    def shared_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array of zeros to fill and show again and again. On the server's host, showing it copies nothing."""
        zeros = np.zeros(shape, dtype)  # costs nothing until it is touched
        with self._turn():
            shared = self._sender.slots.lend(zeros.nbytes) if 0 < zeros.nbytes <= MAX_ARRAY_BYTES else None
        return zeros if shared is None else shared.view(dtype).reshape(shape)

    def blank(self, wait: Wait = "presented") -> Receipt:
        """Show black: all light goes outside the iris. It overrules another client's hold or sequence."""
        return self._at_once(messages.Blank(v=VERSION, wait=wait))

    def stop(self, wait: Wait = "presented") -> Receipt:
        """Show black, and have every frame from any client refused until `resume`."""
        return self._at_once(messages.Stop(v=VERSION, wait=wait))

    def resume(self) -> None:
        """Take frames again. The panel stays black until the next one."""
        self._ask(messages.Resume(v=VERSION))

    @contextlib.contextmanager
    def hold(self, *, blank_if_lost: bool = False) -> Iterator[None]:
        """Keep other clients off the panel. Leaving raises `hold_lost` if that failed at any moment.

        With `blank_if_lost`, the server shows black if this client dies while it holds.
        """
        if not self._holds:
            self._ask(request := messages.Hold(v=VERSION, blank_if_lost=blank_if_lost))
            self._hold_id = request.id
        self._holds += 1
        failed = True
        try:
            yield
            failed = False
        finally:
            self._holds -= 1
            if not self._holds and (not failed or self._connection.is_open):
                with contextlib.suppress(HoloserveError) if failed else contextlib.nullcontext():
                    self._ask(messages.Unhold(v=VERSION))

    def upload(self, kind: Kind, arrays: Iterable[ArrayLike], **options: Any) -> int:
        """Have these encoded ahead for `play`, in place of any before them. Returns how many there are."""
        self._uploaded = count = 0
        for count, array in enumerate(arrays, start=1):
            self._send(kind, array, sequence=count - 1, **options)
        self._uploaded = count
        return count

    def play(self, refreshes: int | None = None, repeats: int = 1) -> None:
        """Start the uploaded sequence. The last frame stays. Any frame from this client stops it.

        By default a frame stays for one refresh, or for one turn of each of its colours and masks.
        """
        if not self._uploaded:
            raise HoloserveError("bad_sequence", "There is no sequence to play. Call upload first.")
        self._ask(messages.Play(v=VERSION, length=self._uploaded, refreshes=plain(refreshes), repeats=plain(repeats)))

    def played(self) -> Playback:
        """Wait for the sequence to end, and say how it went."""
        return msgspec.convert(self._ask(messages.Played(v=VERSION)), Playback)

    def events(self, timeout_s: float | None = None, *, newest_only: bool = True) -> Subscription:
        """An event for each swap from now on. A reader that falls behind skips to the newest, unless told not to."""
        address = self.status()["events"]
        if address.startswith("tcp:"):  # the server may know itself by another name
            address = f"{self._connection.address.rpartition(':')[0]}:{address.rpartition(':')[2]}"

        def confirm(topic: str) -> None:
            self._ask(messages.Subscribed(v=VERSION, topic=topic))

        return Subscription(address, self._connection.key, timeout_s, newest_only, confirm)

    def fate(self, frame: int) -> Receipt:
        """The receipt of an earlier frame, as it stands now."""
        return msgspec.convert(self._ask(messages.Fate(v=VERSION, frame=frame)), Receipt)

    def configure(self, *, redraw: bool = False, **sections: dict[str, Any]) -> int:
        """Merge settings into the rig, all or none, for the frames sent from now on. Returns the new revision.

        In a list with an entry for each laser, None keeps that laser's. With `redraw`, the frame on the panel is
        encoded again, unless it is black. If it can't be, the error is `not_redrawn`, and the settings are in force.
        """
        sections["calibration"], maps = split_maps(sections.get("calibration", {}))
        request = messages.Configure(v=VERSION, rig=plain(sections), redraw=bool(redraw))
        return int(self._ask(request, maps)["revision"])

    def save(self) -> list[str]:
        """Write the live settings to the rig file that the server started with. Returns the keys that changed."""
        return list(self._ask(messages.Save(v=VERSION))["changed"])

    def calibration(self) -> dict[str, Any]:
        """The `rig` in force with numbers and arrays in place of calibration files, its `revision`, and `supports`."""
        reply, parts = self._request(messages.Calibration(v=VERSION))
        reply["rig"]["calibration"] = join_maps(reply["rig"]["calibration"], [part.buffer for part in parts])
        return reply

    def status(self) -> dict[str, Any]:
        return self._ask(messages.Status(v=VERSION))

    def snapshot(self, form: messages.SnapshotForm = "levels") -> NDArray[Any]:
        """The (C, H, W) levels on the panel now; all (N, C, H, W) that take turns; or the video's (3, h, w) bytes."""
        return self._array(messages.Snapshot(v=VERSION, form=form))

    def capture(self, laser: int = 0, exposure: float = 1, plane: messages.Plane = "fourier") -> NDArray[Any]:
        """A frame from the camera of a server's simulated bench."""
        return self._array(messages.Capture(v=VERSION, laser=laser, exposure=float(exposure), plane=plane))

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._spare_connections.pop().close()
        with self._lock:
            if not self._in_call:  # or a signal handler would pull the socket from under the call that it interrupted
                self._sender.slots.forget()
                self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._in_call:
                raise HoloserveError("busy", "This client was interrupted in a call. It can only blank, stop or close.")
            try:
                self._in_call = True
                yield
            finally:
                self._in_call = False

    def _send(self, kind: Kind, array: ArrayLike, **options: Any) -> dict[str, Any]:
        if kind == "spots":
            array = spot_table(array, options.pop("power", None), options.pop("focus_dioptres", None))
        with self._turn():
            return self._sender.send(kind, array, client=self.name, **options)

    def _at_once(self, request: messages.Blank) -> Receipt:
        """It takes no lock, so it is safe from any thread and from a signal handler."""
        main = self._connection
        try:
            connection = self._spare_connections.pop()
        except IndexError:
            connection = Connection(main.address, main.timeout_s, main.key)
        request.client = self.name
        request.hold, request.overtakes = self._hold_id, main.latest_id if self._in_call else None
        try:
            return msgspec.convert(connection.request(request)[0], Receipt)
        finally:
            self._spare_connections.append(connection)

    def _request(self, request: Request, parts: Sequence[Any] = ()) -> tuple[dict[str, Any], list[Any]]:
        request.client = self.name
        with self._turn():
            reply, arrays = self._connection.request(request, parts, patient=isinstance(request, SLOW_REQUESTS))
        return {key: value for key, value in reply.items() if key not in ("ok", "id")}, arrays

    def _ask(self, request: Request, parts: Sequence[Any] = ()) -> dict[str, Any]:
        return self._request(request, parts)[0]

    def _array(self, request: Request) -> NDArray[Any]:
        reply, (part,) = self._request(request)
        return np.frombuffer(part.buffer, reply["dtype"]).reshape(reply["shape"])
