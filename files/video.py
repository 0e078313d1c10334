"""Video files, through FFmpeg."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from holoserve.protocol.errors import HoloserveError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")


def is_video(path: Path) -> bool:
    if path.suffix.lower() == ".gif":
        with Image.open(path) as image:
            return bool(getattr(image, "is_animated", False))
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video(path: Path) -> Iterator[tuple[float, Callable[[], NDArray[Any]]]]:
    """Each frame's duration in seconds, and a call for its upright picture, which a dropped frame can do without."""
    import av

    try:
        # With no protocol allowed, a playlist in disguise can't lead FFmpeg to other files or hosts.
        with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            if not container.streams.video:
                raise HoloserveError("bad_file", f"{path} holds no video.")
            stream = container.streams.video[0]
            stream.codec_context.thread_type, held = "AUTO", None
            usual_s = 1 / float(stream.guessed_rate or 25)
            for frame in container.decode(stream):
                if held is not None:
                    gap_s = (frame.time or 0) - (held.time or 0)
                    yield gap_s if gap_s > 0 else usual_s, _picture_of(held)
                held = frame
            if held is None:
                raise HoloserveError("bad_file", f"{path} holds no frames.")
            yield usual_s, _picture_of(held)
    except av.FFmpegError as error:
        raise HoloserveError("bad_file", f"Can't read the video {path}: {error.strerror}.") from None


def _picture_of(frame: Any) -> Callable[[], NDArray[Any]]:
    return lambda: np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
