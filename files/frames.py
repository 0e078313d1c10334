"""From files, and the options that say what they mean, to one frame."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from holoserve.files.arrays import holds_arrays, read_array
from holoserve.files.depth import Pair, read_depth
from holoserve.files.pictures import read_pages, read_raster
from holoserve.files.raster import Array, Raster, own_white
from holoserve.files.reporting import bad_file
from holoserve.files.video import bounded_s, is_video, needs_ffmpeg, read_video
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind
from holoserve.protocol.messages import FullScale


class Frame(NamedTuple):
    """A frame that was read from a file. Show it with `client.show(frame.kind, frame.array, **frame.settings)`.

    Attributes:
        kind: What the array holds.
        array: The picture, field, phase or levels.
        settings: Its options, such as its depth map.
    """

    kind: Kind
    array: Array
    settings: dict[str, Any]

    def for_lasers(self, count: int) -> Frame:
        """With one laser, a grey hologram that was saved as RGB counts once."""
        array = self.array
        thrice = self.kind != "image" and count == 1 and array.ndim == 3 and len(array) == 3
        return self._replace(array=array[0]) if thrice and (array == array[0]).all() else self


class Cue(NamedTuple):
    """One frame of something that plays."""

    duration_s: float | None  # None for a still or a page, which has no time of its own
    read: Callable[[], Frame]  # a dropped frame can do without the call


@dataclass(frozen=True, kw_only=True)
class Meaning:
    """What a file holds, and the files that go with it. Each argument is an option of `holoserve send`.

    Args:
        kind: What the file holds. By default a picture is an image, and a complex array is a field.
        variable: Which of the file's arrays or OpenEXR layers to read.
        phase: A file of phase, for which the first file is the amplitude.
        phase_variable: Which of that file's arrays to read.
        depth: A depth map for the picture.
        depth_variable: Which of that file's arrays or channels to read.
        depth_range: The depths that the map's black and white stand for.
        depth_limits: The map's stored values that count as black and white.
        depth_unit: "mm", which is the default, or "dioptres".
        distance_mm: Where a picture with no depth map is in focus.
        full_scale: The amplitude that is shown as white.
    """

    kind: Kind | None = None
    variable: str | None = None
    phase: Path | None = None
    phase_variable: str | None = None
    depth: Path | None = None
    depth_variable: str | None = None
    depth_range: Pair | None = None
    depth_limits: Pair | None = None
    depth_unit: Literal["mm", "dioptres"] | None = None
    distance_mm: float | None = None
    full_scale: FullScale | None = None

    def __post_init__(self) -> None:
        needs = {f"depth_{key}": "depth" for key in ("variable", "range", "unit")}
        for name, needed in {"phase_variable": "phase", **needs, "depth_limits": "depth_range"}.items():
            if getattr(self, name) and not getattr(self, needed):
                raise HoloserveError("bad_request", f"--{name} needs --{needed}.".replace("_", "-"))
        if self.phase and self.kind not in (None, "field"):
            raise HoloserveError("bad_request", f"An amplitude and a phase make a field. Leave out --as {self.kind}.")

    @classmethod
    def of(cls, options: object) -> Self:
        """From a command's options."""
        return cls(**{field.name: getattr(options, field.name, None) for field in fields(cls)})

    def settings(self) -> dict[str, Any]:
        """A frame's, with the depth map read."""
        settings: dict[str, Any] = {"full_scale": self.full_scale, "distance_mm": self.distance_mm}
        if self.depth:
            depth = read_depth(self.depth, self.depth_range, self.depth_limits, self.depth_variable)
            settings[f"depth_{self.depth_unit or 'mm'}"] = depth
        return settings

    def video_settings(self) -> dict[str, Any]:
        if self.kind not in (None, "image") or self.phase or self.variable:
            raise HoloserveError("bad_request", "A video holds pictures. Leave out --as, --phase and --variable.")
        return self.settings()


def _numbers(path: Path, variable: str | None, option: str) -> tuple[Array, int]:
    """With their white."""
    if holds_arrays(path):
        return (array := read_array(path, variable, option)), own_white(array)
    return (raster := read_raster(path, variable, option)).numbers(), raster.white


def _colour_first(array: Array) -> Array:
    """No panel has as few as three columns, so a last axis that short is colour."""
    return np.moveaxis(array, -1, 0) if array.ndim == 3 and array.shape[-1] in (1, 3) and len(array) > 3 else array


def _as_kind(path: Path, kind: Kind, array: Array) -> Array:
    """MATLAB keeps everything as doubles, and drops an imaginary part that is all zero."""
    if kind == "image":
        array = np.moveaxis(array, 0, -1) if array.ndim == 3 and len(array) in (1, 3) and array.shape[-1] > 4 else array
        return array.astype(np.float32) if array.dtype == bool else array
    halves = array.dtype == np.float16 and array.shape[-1] == 2
    if kind == "field" and array.dtype.kind != "c" and not halves:
        array = array.astype(np.complex64)
    if kind == "levels" and array.dtype.kind == "f":
        raise bad_file(f"{path} holds floats, not levels. If they are radians, use --as phase; or save uint8.")
    return _colour_first(array)


def _of_raster(raster: Raster, kind: Kind | None) -> tuple[Kind, Array]:
    if kind in ("field", "phase"):
        raise bad_file(
            f"A picture holds no {kind}. Use --as levels for a hologram, or --phase for an amplitude and a phase."
        )
    return (kind, _as_kind(raster.path, kind, raster.numbers())) if kind == "levels" else ("image", raster.picture())


def read_file(path: str | PathLike[str], kind: Kind | None = None, variable: str | None = None) -> tuple[Kind, Array]:
    """The kind of a still file, and its array.

    Args:
        path: A picture or a file of arrays.
        kind: What the file holds. By default a picture is an image, and a complex array is a field.
        variable: Which of the file's arrays or OpenEXR layers to read.
    """
    if needs_ffmpeg(path := Path(path)):
        raise bad_file(f"{path} is a video, which only `holoserve send` plays.")
    if not holds_arrays(path):
        return _of_raster(read_raster(path, variable), kind)
    array = read_array(path, variable, "--variable")
    if kind is None and array.dtype.kind != "c":
        raise bad_file(
            f"{path} holds {array.dtype}. Say what it is with --as image, --as phase, --as levels or --as field."
        )
    return kind or "field", _as_kind(path, kind or "field", array)


def _grey_if_it_is(array: Array) -> Array:
    return array[..., 0] if array.ndim == 3 and array.shape[-1] <= 3 and (array == array[..., :1]).all() else array


def _read_pair(path: Path, phase_path: Path, meaning: Meaning) -> Array:
    """Unsigned pixels are linear: white is an amplitude of 1, and one past white a phase of 2 pi."""
    amplitude, amplitude_white = _numbers(path, meaning.variable, "--variable")
    phase, phase_white = _numbers(phase_path, meaning.phase_variable, "--phase-variable")
    if amplitude.dtype.kind == "c" or phase.dtype.kind not in "uf":
        raise bad_file("With --phase, give a real amplitude, and a phase as radians or as unsigned grey levels.")
    if amplitude.shape != phase.shape:
        amplitude, phase = _grey_if_it_is(amplitude), _grey_if_it_is(phase)
    amplitude, phase = _colour_first(amplitude), _colour_first(phase)
    if amplitude.shape[-2:] != phase.shape[-2:] or (amplitude.ndim == phase.ndim and amplitude.shape != phase.shape):
        raise bad_file(f"The amplitude is {amplitude.shape}, but the phase is {phase.shape}. They must match.")
    amplitude = amplitude / amplitude_white if amplitude.dtype.kind == "u" else amplitude
    phase = phase * (math.tau / (phase_white + 1)) if phase.dtype.kind == "u" else phase
    return np.asarray(amplitude * np.exp(1j * phase))


def read_frame(path: str | PathLike[str], meaning: Meaning | None = None) -> Frame:
    """The `Frame` that `holoserve send` would send for a still file.

    Args:
        path: A picture or a file of arrays.
        meaning: What the file holds, and the files that go with it.
    """
    meaning = meaning or Meaning()
    if meaning.phase:
        return Frame("field", _read_pair(Path(path), Path(meaning.phase), meaning), meaning.settings())
    return Frame(*read_file(path, meaning.kind, meaning.variable), meaning.settings())


def _frame_of_video(picture: Callable[[], Array], settings: dict[str, Any]) -> Frame:
    return Frame("image", picture(), settings)


def _frame_of_page(page: Raster, kind: Kind | None, settings: dict[str, Any]) -> Frame:
    return Frame(*_of_raster(page, kind), settings)


def read_cues(path: Path, meaning: Meaning) -> Iterator[Cue]:
    """All the frames of any one file. An animation or a file of several pages may hold levels."""
    if not is_video(path):
        yield Cue(None, partial(read_frame, path, meaning))
    elif needs_ffmpeg(path):
        settings = meaning.video_settings()
        for length_s, picture in read_video(path):
            yield Cue(length_s, partial(_frame_of_video, picture, settings))
    else:
        settings = replace(meaning, kind=None).video_settings()
        for page in read_pages(path):
            duration_s = page.duration_s and bounded_s(path, page.duration_s)
            yield Cue(duration_s, partial(_frame_of_page, page, meaning.kind, settings))
