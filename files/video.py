"""Anything that plays: video files, animations, and files of several pages."""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path

from holoserve.files.arrays import holds_arrays
from holoserve.files.pictures import has_pages, read_pages
from holoserve.files.raster import Array
from holoserve.files.reporting import warn_once
from holoserve.protocol.errors import HoloserveError

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".vob", ".wmv", ".flv", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".mxf", ".y4m", ".h264", ".264", ".hevc", ".h265", ".265", ".mjpeg", ".dv"),
    *(".qt", ".3g2", ".f4v", ".mj2", ".asf", ".m1v", ".m2v", ".trp", ".tod", ".ivf", ".nut"),
)
PAGE_S = 0.1
LONGEST_FRAME_S = 60  # one damaged byte can ask for weeks


def needs_ffmpeg(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_video(path: str | PathLike[str]) -> bool:
    """Whether a file has frames to play. A damaged picture has none, and reading it says what is wrong.

    Args:
        path: The file.
    """
    try:
        return needs_ffmpeg(path := Path(path)) or (not holds_arrays(path) and has_pages(path))
    except HoloserveError:
        return False


def bounded_s(path: Path, duration_s: float) -> float:
    if duration_s > LONGEST_FRAME_S:
        warn_once(f"{path} may be damaged: it has a frame of over {LONGEST_FRAME_S} s, which is cut to that.")
    return min(duration_s, LONGEST_FRAME_S)


def read_video(path: str | PathLike[str]) -> Iterator[tuple[float, Callable[[], Array]]]:
    """Yield each frame's duration in seconds, with a call that gives its picture as `read_picture` would.

    To drop a frame, leave out its call.

    Args:
        path: A video, an animation, or a file of several pages.
    """
    if needs_ffmpeg(path := Path(path)):
        from holoserve.files.ffmpeg import read_video_file

        frames = read_video_file(path)
    else:
        frames = ((page.duration_s or PAGE_S, page.picture) for page in read_pages(path))
    return ((bounded_s(path, duration_s), picture) for duration_s, picture in frames)
