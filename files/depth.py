"""Depth maps, as renderers, sensors and networks save them."""

import math
from os import PathLike
from pathlib import Path

import numpy as np

from holoserve.files.arrays import holds_arrays, read_array
from holoserve.files.formats import format_of
from holoserve.files.pictures import REMEDY, read_raster
from holoserve.files.raster import Array, own_white
from holoserve.files.reporting import bad_file, reading, warn_once

Pair = tuple[float, float]

OPTION = "--depth-variable"
SENSOR_COUNTS = (50, 2**16 // 6)  # a sensor counts millimetres, and sees from a few centimetres to about 10 m
FLAT_SPAN = 2  # mm or dioptres. A scene that is left with less was not meant to be
STRAY_PERCENT = 0.5  # at each end of a map's own range


def _stored(path: Path, variable: str | None) -> tuple[Array, int]:
    """With its white. A transparent pixel is NaN."""
    if holds_arrays(path):
        return (array := read_array(path, variable, OPTION)), own_white(array)
    with reading(path, REMEDY):
        if format_of(path) == "exr":
            from holoserve.files.formats.exr import decode_depth

            return decode_depth(path, variable, OPTION), 1
    raster = read_raster(path, variable, OPTION)
    if raster.samples.shape[2] in (2, 4) and not raster.inked and not raster.samples[..., -1].all():
        return np.where(raster.samples[..., -1:] > 0, raster.samples[..., :-1], np.nan), raster.white
    return raster.numbers(), raster.white


def _one_plane(path: Path, stored: Array) -> Array:
    """Networks add axes of one, and programs save grey as RGB."""
    depth = stored.squeeze() if stored.ndim > 2 else stored
    if depth.ndim == 3 and 3 in (len(depth), depth.shape[2]):
        first, *others = depth if depth.shape[2] != 3 else np.moveaxis(depth, -1, 0)
        depth = first if all(np.array_equal(first, other, equal_nan=True) for other in others) else depth
    if depth.ndim != 2 or depth.dtype.kind not in "uif":
        raise bad_file(f"{path} is {stored.dtype} {stored.shape}. A depth map is grey: one real number a pixel.")
    return depth


def _limits(path: Path, known: Array, white: int, ends: Pair) -> tuple[Pair, bool]:
    """The values that count as black and white, and whether zeros are holes."""
    beyond = white > 2**16 or known.min() < 0 or known.max() > white
    if not (beyond or white == 65535) or not known.any():
        return (0, white), False
    least, most = np.percentile(known[known != 0], [STRAY_PERCENT, 100 - STRAY_PERCENT], method="nearest")
    narrow = not beyond and least < most <= SENSOR_COUNTS[1]
    sensed = narrow and least >= SENSOR_COUNTS[0] and not known.all()
    if beyond or (sensed and most / white * abs(ends[1] - ends[0]) < FLAT_SPAN):
        warn_once(
            f"{path} holds readings, not grey levels, so --depth-range spans its own {least:g} to {most:g}, "
            "and zeros are holes. Give --depth-limits LOW HIGH to choose other values."
        )
        return (least, most if most > least else math.inf), True
    if 0 < most - least <= SENSOR_COUNTS[1]:
        warn_once(
            f"{path} uses only {least:g} to {most:g} of 65535, so it fills little of --depth-range. "
            "To fill it, give those values to --depth-limits."
        )
    return (0, white), bool(sensed)


def read_depth(
    path: str | PathLike[str], ends: Pair | None = None, limits: Pair | None = None, variable: str | None = None
) -> Array:
    """An (H, W) depth map of floats for `Client.show_image`, with NaN for holes.

    Args:
        path: A picture or a file of arrays.
        ends: The depths that the map's black and white stand for. Without them, the file's floats are the depths.
        limits: The stored values that count as black and white.
        variable: The name of an array or of an OpenEXR channel, if the file has several.
    """
    stored, white = _stored(path := Path(path), variable)
    plane = _one_plane(path, stored)
    depth = np.where(np.isfinite(plane), plane, np.nan).astype(np.float64)
    if not (known := depth[~np.isnan(depth)]).size:
        raise bad_file(f"{path} holds only holes. Give a map with a depth for some pixel.")
    if ends is None:
        if plane.dtype.kind != "f" or white != 1 or limits:
            raise bad_file(f"{path} holds grey levels. Say what black and white mean with --depth-range BLACK WHITE.")
        return depth
    if not np.isfinite([*ends, *(limits or ())]).all() or (limits and limits[0] == limits[1]):
        raise bad_file("--depth-range and --depth-limits take finite numbers, and the two limits must differ.")
    (low, high), zeros_are_holes = (limits, min(limits) > 0) if limits else _limits(path, known, white, ends)
    if zeros_are_holes:
        depth[depth == 0] = np.nan
    return np.asarray(ends[0] + ((depth - low) / (high - low)).clip(0, 1) * (ends[1] - ends[0]))
