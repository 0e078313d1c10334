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
    """A connection to a holoserve server. Every failure raises `HoloserveError`. Threads may share one client.

    Use it in a `with` statement, or call `close`. Each call that shows a frame returns a `Receipt`.

    Args:
        address: The server's ZeroMQ address.
        timeout_s: How long to wait for each reply.
        shared_memory: Whether large frames go through shared memory when the server is on this host.
        key: This client's file from `holoserve keys`, for a server that needs one.
        name: What the server's log and status call this client. The default is the program's name. The process and the
            host are added to it.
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
        """Encode a complex field, and show it.

        Args:
            field: Complex (C, H, W), or (H, W) for one laser, in the shape `status()["encoder"]["field_shape"]`. It may
                also be float16, with a last axis for Re and Im.
            full_scale: The amplitude that is shown as white. It is a number, "auto" or "smooth".
            wait: Return once the frame is "accepted", "presented" or "settled".
        """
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
        """Encode a picture, and show it. Give at most one of the distance and the two depth maps.

        Args:
            picture: sRGB of shape (H, W), (H, W, 3) or (H, W, 4), of any size. It is uint8, uint16, or floats from 0 to
                1.
            distance_mm: How far beyond the panel's image the picture is in focus. The default is 10.
            depth_mm: That distance for each of the picture's pixels, as (H, W). NaN marks a hole.
            full_scale: The amplitude that is shown as white. It is a number, "auto" or "smooth". The default is 1, or
                "auto" for ORAP.
            wait: Return once the frame is "accepted", "presented" or "settled".
            depth_dioptres: A depth map in dioptres, for a rig that has `eyepiece_mm`.
            bottom_up: Whether the first row of both arrays is the lowest, as in OpenGL.
        """
        place = {"distance_mm": distance_mm, "depth_mm": depth_mm, "depth_dioptres": depth_dioptres}
        return self.show("image", picture, **place, bottom_up=bottom_up, full_scale=full_scale, wait=wait)

    def show_phase(self, radians: ArrayLike, wait: Wait = "presented", *, steer: bool = True) -> Receipt:
        """Calibrate a phase and show it, without an encoder.

        Args:
            radians: Floats of the panel's shape, (C, H, W), or (H, W) for one laser. They needn't be wrapped.
            wait: Return once the frame is "accepted", "presented" or "settled".
            steer: Whether to add the rig's steering.
        """
        return self.show("phase", radians, wait=wait, steer=steer)

    def show_levels(self, levels: ArrayLike, wait: Wait = "presented") -> Receipt:
        """Show grey levels bit for bit, with no calibration.

        Args:
            levels: uint8 of the panel's shape, or uint16 on a 10-bit panel.
            wait: Return once the frame is "accepted", "presented" or "settled".
        """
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
            angles_deg: The (N, 2) angles to the right and down, which add to the rig's steering.
            power: The (N,) powers that should arrive, on any scale. The default is the same for all.
            focus_dioptres: For each spot, the power of a lens at the panel's centre. A positive lens converges.
            wait: Return once the frame is "accepted", "presented" or "settled".
            laser: Which of three lasers makes the spots, from 0 for red. The others get black.
            unit: With "camera_px", x and y are a column and a row of the camera that `calibrate mapping` measured.
            pattern: A pattern that every spot gets, such as `{"name": "vortex", "charge": 2}`.
        """
        options = {"power": power, "focus_dioptres": focus_dioptres, "laser": laser, "unit": unit, "pattern": pattern}
        return self.show("spots", angles_deg, **options, wait=wait)

    def show(self, kind: Kind, array: ArrayLike, **options: Any) -> Receipt:
        """Show a frame of any kind. You may change the array as soon as this returns.

        Args:
            kind: "field", "image", "phase", "levels" or "spots".
            array: The first argument of that kind's own method, such as `show_field`.
            **options: That method's other arguments.
        """
        return msgspec.convert(self._send(kind, array, **options), Receipt)

    def show_pattern(self, name: str, wait: Wait = "presented", **settings: float) -> Receipt:
        """Show an alignment pattern, or a shaped beam.

        Args:
            name: The pattern's name, or "idle" for the rig's own. Patterns of phase add up, as in
                "vortex+grating+lens".
            wait: Return once the frame is "accepted", "presented" or "settled".
            **settings: Other keys of the rig's `[idle]`, such as `period_px`.
        """
        pattern = None if name == "idle" else plain({"name": name, **settings})
        return msgspec.convert(self._ask(messages.ShowPattern(v=VERSION, pattern=pattern, wait=wait)), Receipt)

    def shared_array(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array of zeros to fill and show again and again. On the server's host, showing it copies nothing.

        Args:
            shape: The array's shape.
            dtype: The array's type.
        """
        zeros = np.zeros(shape, dtype)  # costs nothing until it is touched
        with self._turn():
            shared = self._sender.slots.lend(zeros.nbytes) if 0 < zeros.nbytes <= MAX_ARRAY_BYTES else None
        return zeros if shared is None else shared.view(dtype).reshape(shape)

    def blank(self, wait: Wait = "presented") -> Receipt:
        """Show black until the next frame. It overrules another client's hold or sequence.

        You may call it from any thread or from a signal handler, even during another call.

        Args:
            wait: Return once the frame is "accepted", "presented" or "settled".
        """
        return self._at_once(messages.Blank(v=VERSION, wait=wait))

    def stop(self, wait: Wait = "presented") -> Receipt:
        """Show black as `blank` does, and have the server refuse every client's frames until `resume`.

        Args:
            wait: Return once the frame is "accepted", "presented" or "settled".
        """
        return self._at_once(messages.Stop(v=VERSION, wait=wait))

    def resume(self) -> None:
        """Take frames again. The panel stays black until the next one."""
        self._ask(messages.Resume(v=VERSION))

    @contextlib.contextmanager
    def hold(self, *, blank_if_lost: bool = False) -> Iterator[None]:
        """Keep other clients off the panel, in a `with` statement. Leaving raises `hold_lost` if that ever failed.

        Args:
            blank_if_lost: Whether the server shows black if this client dies during the hold.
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
        """Have frames encoded ahead for `play`, in place of any earlier ones. Returns how many there are.

        Args:
            kind: The kind of all of the frames, as for `show`.
            arrays: The frames, in order.
            **options: The options of `show`, for all of the frames.
        """
        self._uploaded = count = 0
        for count, array in enumerate(arrays, start=1):
            self._send(kind, array, sequence=count - 1, **options)
        self._uploaded = count
        return count

    def play(self, refreshes: int | None = None, repeats: int = 1) -> None:
        """Start the uploaded sequence, and return at once. Any frame from this client stops it.

        Args:
            refreshes: How many refreshes each frame stays for. The default is one turn of its colours and masks.
            repeats: How many times the sequence plays. Its last frame then stays on the panel.
        """
        if not self._uploaded:
            raise HoloserveError("bad_sequence", "There is no sequence to play. Call upload first.")
        self._ask(messages.Play(v=VERSION, length=self._uploaded, refreshes=plain(refreshes), repeats=plain(repeats)))

    def played(self) -> Playback:
        """Wait for the sequence to end, and return its `Playback`."""
        return msgspec.convert(self._ask(messages.Played(v=VERSION)), Playback)

    def events(self, timeout_s: float | None = None, *, newest_only: bool = True) -> Subscription:
        """Subscribe to an `Event` for each swap. Use the result in a `with` statement, and iterate over it.

        Args:
            timeout_s: Raise the error `timeout` if no event comes for this long. The default is to wait for ever.
            newest_only: Whether a reader that falls behind skips to the newest event.
        """
        address = self.status()["events"]
        if address.startswith("tcp:"):  # the server may know itself by another name
            address = f"{self._connection.address.rpartition(':')[0]}:{address.rpartition(':')[2]}"

        def confirm(topic: str) -> None:
            self._ask(messages.Subscribed(v=VERSION, topic=topic))

        return Subscription(address, self._connection.key, timeout_s, newest_only, confirm)

    def fate(self, frame: int) -> Receipt:
        """The receipt of an earlier frame, as it stands now.

        Args:
            frame: The number in its first receipt. The server remembers the last 4096 frames.
        """
        return msgspec.convert(self._ask(messages.Fate(v=VERSION, frame=frame)), Receipt)

    def configure(self, *, redraw: bool = False, **sections: dict[str, Any]) -> int:
        """Change the rig for the frames sent from now on. Either all keys change or none. Returns the new revision.

        Args:
            redraw: Whether to encode the frame on the panel again, unless it is black. If that can't be done, the error
                is `not_redrawn`, and the settings are still in force.
            **sections: The keys to change in each section, such as `encoder={"name": "dpm"}`. In a list with an entry
                for each laser, None keeps that laser's entry.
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
        """The server's settings, counts and health, as the protocol's `status` gives them."""
        return self._ask(messages.Status(v=VERSION))

    def snapshot(self, form: messages.SnapshotForm = "levels") -> NDArray[Any]:
        """What is on the panel now.

        Args:
            form: "levels" gives the (C, H, W) levels. "cycle" gives all (N, C, H, W) that take turns. "signal" gives
                the video's (3, h, w) bytes.
        """
        return self._array(messages.Snapshot(v=VERSION, form=form))

    def capture(self, laser: int = 0, exposure: float = 1, plane: messages.Plane = "fourier") -> NDArray[Any]:
        """An 8-bit frame from a camera of the server's simulated bench.

        Args:
            laser: The laser that is on, from 0 for red.
            exposure: A factor on the light that the camera collects.
            plane: "fourier" for the camera in the focal plane, or "image" for the camera behind the iris.
        """
        return self._array(messages.Capture(v=VERSION, laser=laser, exposure=float(exposure), plane=plane))

    def close(self) -> None:
        """End the connection, with this client's hold, sequence and shared memory. Its last frame stays up."""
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
