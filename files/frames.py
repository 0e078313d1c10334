"""From files, and the options that say what they mean, to one frame."""

import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from holoserve.files.arrays import ARRAY_SUFFIXES, read_array
from holoserve.files.pictures import PICTURE_SUFFIXES, in_natural_order, read_picture, read_planes
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import FullScale, Kind

Array = NDArray[Any]


class Frame(NamedTuple):
    """The arguments of `Client.show` and `Pipeline.encode`."""

    kind: Kind
    array: Array
    settings: dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Meaning:
    """What a file holds, and the files that go with it. Each field is an option of `holoserve send`."""

    kind: Kind | None = None
    variable: str | None = None
    phase: Path | None = None
    phase_variable: str | None = None
    depth: Path | None = None
    depth_variable: str | None = None
    depth_range: tuple[float, float] | None = None
    depth_unit: Literal["mm", "dioptres"] | None = None
    distance_mm: float | None = None
    full_scale: FullScale | None = None

    @classmethod
    def of(cls, options: object) -> Self:
        """From a command's options."""
        return cls(**{field.name: getattr(options, field.name, None) for field in fields(cls)})


def _bad(message: str) -> HoloserveError:
    return HoloserveError("bad_file", message)


def _holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES


def _numbers(path: Path, variable: str | None, option: str) -> Array:
    if variable and not _holds_arrays(path):
        raise _bad(f"{path} is a picture, and has no variables. Leave out {option}.")
    return read_array(path, variable, option) if _holds_arrays(path) else read_planes(path)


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
        raise _bad(f"{path} holds floats, not levels. If they are radians, use --as phase; or save uint8.")
    return _colour_first(array)


def read_file(path: Path, kind: Kind | None, variable: str | None = None) -> tuple[Kind, Array]:
    if not _holds_arrays(path) and kind in ("field", "phase"):
        raise _bad(
            f"A picture holds no {kind}. Use --as levels for a hologram, or --phase for an amplitude and a phase."
        )
    if not _holds_arrays(path) and kind != "levels" and not variable:
        return "image", read_picture(path)
    array = _numbers(path, variable, "--variable")
    if kind is None and array.dtype.kind != "c":
        raise _bad(
            f"{path} holds {array.dtype}. Say what it is with --as image, --as phase, --as levels or --as field."
        )
    return kind or "field", _as_kind(path, kind or "field", array)


def _grey_if_it_is(array: Array) -> Array:
    return array[..., 0] if array.ndim == 3 and array.shape[-1] <= 3 and (array == array[..., :1]).all() else array


def _read_pair(path: Path, phase_path: Path, options: Meaning) -> Array:
    """Unsigned pixels are linear: white is an amplitude of 1, and one past white a phase of 2 pi."""
    amplitude, phase = (
        _numbers(path, options.variable, "--variable"),
        _numbers(phase_path, options.phase_variable, "--phase-variable"),
    )
    if amplitude.dtype.kind == "c" or phase.dtype.kind not in "uf":
        raise _bad("With --phase, give a real amplitude, and a phase as radians or as unsigned grey levels.")
    if amplitude.shape != phase.shape:
        amplitude, phase = _grey_if_it_is(amplitude), _grey_if_it_is(phase)
    amplitude, phase = _colour_first(amplitude), _colour_first(phase)
    if amplitude.shape[-2:] != phase.shape[-2:] or (amplitude.ndim == phase.ndim and amplitude.shape != phase.shape):
        raise _bad(f"The amplitude is {amplitude.shape}, but the phase is {phase.shape}. They must match.")
    amplitude = amplitude / np.iinfo(amplitude.dtype).max if amplitude.dtype.kind == "u" else amplitude
    phase = phase * (math.tau / (np.iinfo(phase.dtype).max + 1)) if phase.dtype.kind == "u" else phase
    return np.asarray(amplitude * np.exp(1j * phase))


def _read_depth(path: Path, options: Meaning) -> Array:
    depth, ends = (
        _grey_if_it_is(_numbers(path, options.depth_variable, "--depth-variable")),
        options.depth_range,
    )
    if depth.ndim != 2 or depth.dtype.kind not in "uif":
        raise _bad(f"{options.depth} is {depth.dtype} {depth.shape}. A depth map is grey: one real number a pixel.")
    if ends is None:
        if depth.dtype.kind != "f":
            raise _bad(
                f"{options.depth} holds grey levels. Say what black and white mean with --depth-range BLACK WHITE."
            )
        return depth
    shares = depth / np.iinfo(depth.dtype).max if depth.dtype.kind == "u" else depth
    if shares.min() < 0 or shares.max() > 1:
        raise _bad(f"--depth-range needs grey levels, or floats from 0 to 1, and {options.depth} goes beyond that.")
    return np.asarray(ends[0] + shares * (ends[1] - ends[0]))


def frame_options(options: Meaning) -> dict[str, Any]:
    for name, needed in [
        ("phase_variable", "phase"),
        *((f"depth_{key}", "depth") for key in ("variable", "range", "unit")),
    ]:
        if getattr(options, name) and not getattr(options, needed):
            raise HoloserveError("bad_request", f"--{name.replace('_', '-')} needs --{needed}.")
    depth = {f"depth_{options.depth_unit or 'mm'}": _read_depth(options.depth, options)} if options.depth else {}
    return {"full_scale": options.full_scale, "distance_mm": options.distance_mm, **depth}


def read_frame(path: Path, options: Meaning) -> Frame:
    if options.phase is None:
        return Frame(*read_file(path, options.kind, options.variable), frame_options(options))
    if options.kind not in (None, "field"):
        raise HoloserveError("bad_request", f"An amplitude and a phase make a field. Leave out --as {options.kind}.")
    return Frame("field", _read_pair(path, options.phase, options), frame_options(options))


def list_inputs(folder: Path) -> list[Path]:
    """The pictures and arrays directly in a folder, less hidden files."""
    suffixes = (*PICTURE_SUFFIXES, *ARRAY_SUFFIXES)
    if found := [path for path in folder.glob("[!.]*") if path.suffix.lower() in suffixes]:
        return in_natural_order(found)
    raise _bad(f"{folder} holds no pictures or arrays. Give a folder of {', '.join(suffixes)}.")
