"""Webcams, screens and streams, through FFmpeg."""

import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from holoserve.files.raster import Array
from holoserve.protocol.errors import HoloserveError

SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "udp", "tcp", "http", "https")
# Without `file`, a playlist from the network can't lead FFmpeg to this machine's files.
STREAM_OPTIONS = {"protocol_whitelist": ",".join((*SCHEMES, "tls", "crypto")), "analyzeduration": "1000000"}
SCREEN_FPS, LEAST_SCREEN_FPS = 30, 5  # FFmpeg sleeps between copies, and can't be stopped meanwhile
OPEN_TIMEOUT_S, READ_TIMEOUT_S = 10, 5
PICTURE_TIMEOUT_S = 20  # while other data keeps coming. A stream may go 10 s between its key frames
REGION = re.compile(r"([1-9]\d*)x([1-9]\d*)(?:\+(-?\d+)\+(-?\d+))?")


@dataclass(frozen=True)
class Device:
    """The arguments with which FFmpeg opens a source."""

    name: str  # for messages
    address: str
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)


def is_live(source: str) -> bool:
    """A file or a folder of that name comes first."""
    return bool(re.match(r"(webcam|screen)(:|$)|\w\w+://", source)) and not os.path.lexists(source)


def _screen(source: str, region: str, fps: float | None) -> Device:
    # FFmpeg would otherwise study the first 20 frames before it gave any.
    options = {"framerate": f"{max(fps or SCREEN_FPS, LEAST_SCREEN_FPS):g}", "probesize": "32"}
    windows = sys.platform == "win32"
    if region:
        if not (parts := REGION.fullmatch(region)):
            raise HoloserveError("bad_request", f"Can't read {source!r}. Write it like screen:640x480+100+50.")
        left, top = ("offset_x", "offset_y") if windows else ("x", "y")
        options |= {"video_size": f"{parts[1]}x{parts[2]}", left: parts[3] or "0", top: parts[4] or "0"}
    if windows:
        return Device(source, "desktop", "gdigrab", options)
    if not os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):  # under Wayland, X's screen is black
        raise HoloserveError("bad_request", "The screen can be sent only from Windows or from an X11 session.")
    # Their wheels each hold an X library of the same name, and FFmpeg crashes on OpenCV's.
    if next((name for name in list(sys.modules) if name in ("av", "cv2")), None) == "cv2":
        cause = "OpenCV was loaded before FFmpeg, which then can't copy the screen"
        raise HoloserveError("no_source", f"{cause}. Import av before cv2.")
    return Device(source, os.environ["DISPLAY"], "x11grab", options)


def _webcam(source: str, which: str) -> Device:
    if sys.platform != "win32":
        return Device(source, f"/dev/video{which}" if which.isdecimal() else which, "v4l2")
    from av.device import enumerate_input_devices

    cameras = [one for one in enumerate_input_devices("dshow") if "video" in one.media_types]
    for number, camera in enumerate(cameras):
        if which in (str(number), camera.description):
            return Device(source, f"video={camera.name}", "dshow")
    names = ", ".join(repr(camera.description) for camera in cameras) or "none"
    raise HoloserveError("no_source", f"There is no {source}. The cameras are: {names}.")


def device_of(source: str, fps: float | None = None) -> Device:
    kind, _, rest = source.partition(":")
    if kind == "screen":
        return _screen(source, rest, fps)
    if kind == "webcam":
        return _webcam(source, rest or "0")
    if kind not in SCHEMES:
        raise HoloserveError("bad_request", f"A stream's address starts with one of: {', '.join(SCHEMES)}.")
    without_secrets = re.sub(r"(?<=//).*@|\?.*", "", source)
    return Device(without_secrets, source, options=STREAM_OPTIONS)


def _receive(device: Device, newest: SimpleQueue[Any], leaving: threading.Event) -> None:
    """Keep only the newest frame in the queue. Its last entry is None or an error."""
    try:
        import av

        from holoserve.files.ffmpeg import JUMP_S, Presentation, decode_frames, video_stream

        timeout = (OPEN_TIMEOUT_S, READ_TIMEOUT_S)
        with av.open(device.address, "r", device.format, device.options, timeout=timeout) as container:
            stream = video_stream(container)
            presentation, start_s = Presentation(stream, device.name), None
            # A recording, or a stream in segments, comes faster than it should be shown.
            recorded = not device.format and bool(container.duration)
            paced = recorded or container.format.name in ("hls", "dash")
            pictured_at = time.monotonic()

            def packets() -> Iterator[Any]:
                for packet in container.demux():
                    if leaving.is_set():
                        return
                    if time.monotonic() > pictured_at + PICTURE_TIMEOUT_S:
                        raise TimeoutError("it sends no pictures")
                    if packet.stream_index == stream.index:
                        yield packet

            for frame in decode_frames(packets(), stream, device.name, live=True):
                if paced and frame.time is not None:
                    if start_s is None or not -1 < start_s + frame.time - time.monotonic() < JUMP_S:
                        start_s = time.monotonic() - frame.time
                    leaving.wait(start_s + frame.time - time.monotonic())
                if leaving.is_set():
                    return
                with suppress(Empty):
                    newest.get_nowait()
                newest.put((presentation, frame))
                pictured_at = time.monotonic()
        newest.put(None if recorded else EOFError("it has ended"))
    except Exception as error:  # for the reader's thread to raise
        newest.put(error)


def read_live(source: str, fps: float | None = None) -> Iterator[Array]:
    """Yield pictures like those of `read_picture`. Each is the newest, so a slow reader never falls behind.

    It ends with a recording that is served as a stream. Any other end raises the error `no_source`.

    Args:
        source: A webcam, a screen or a stream, written as for `holoserve send`.
        fps: How often a screen is copied.
    """
    device, newest, leaving = device_of(source, fps), SimpleQueue[Any](), threading.Event()
    receiver = threading.Thread(target=_receive, args=(device, newest, leaving), name="source", daemon=True)
    receiver.start()
    try:
        while True:
            try:
                entry = newest.get(timeout=0.2)  # on Windows, Ctrl-C can't break a wait
            except Empty:
                continue
            if entry is None:
                return
            if isinstance(entry, Exception):
                raise entry
            yield entry[0].picture(entry[1])
    except ModuleNotFoundError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise HoloserveError("no_source", f"Can't read {device.name}: {cause}.") from None
    finally:
        leaving.set()
        receiver.join(1)
