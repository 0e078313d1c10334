"""TIFF of any depth, photometric interpretation and compression."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing
from contextvars import ContextVar
from itertools import islice
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile

from holoserve.files.colour import SRGB, from_lab
from holoserve.files.raster import Array, Raster, check_size, own_white, upright
from holoserve.files.reporting import bad_file, warn_once

CHANNELS = {
    **dict.fromkeys((PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE), 1),
    **dict.fromkeys((PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB), 3),
    PHOTOMETRIC.SEPARATED: 4,
}


_being_read = ContextVar[Path | None]("tiff", default=None)


def _warn_once(record: logging.LogRecord) -> bool:
    """tifffile logs each piece of damage that it reads past, such as missing pages, and never names the file."""
    if path := _being_read.get():
        warn_once(f"{path} is damaged, so pages or tags may be left out.")
    return path is None


logging.getLogger("tifffile").addFilter(_warn_once)


def _pages(file: TiffFile) -> Iterator[Any]:
    if file.pages.first.is_dng or (file.pages.first.is_reduced and file.pages.first.subifds):
        raise ValueError("it is a camera's raw file, which has yet to be developed")
    described = file.is_imagej or file.is_shaped or file.is_stk
    if described and not file.pages.is_multipage and file.series[0].is_truncated:  # as ImageJ saves one over 4 GB
        raise bad_file(f"{file.filename} is a stack in one page, which can't be played. Save it as separate files.")
    page: Any
    for page in file.pages:
        if not (page.is_reduced or page.is_mask):
            yield page


def has_pages(path: Path) -> bool:
    with _being_read.set(path), TiffFile(path) as file:
        return len(list(islice(_pages(file), 2))) > 1


def _stored(path: Path, page: Any) -> Array:
    """(H, W, samples). tifffile turns YCbCr into RGB only inside JPEG, and libtiff does so anywhere."""
    check_size(int(page.imagewidth), int(page.imagelength))  # a damaged tag gives a tuple
    if page.imagedepth > 1:
        raise ValueError("it is a volume")
    ends = (offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True))
    if max(ends) > page.parent.filehandle.size:
        raise ValueError("it is cut short")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != 7:
        rgba = imagecodecs.tiff_decode(path.read_bytes(), index=page.index, asrgb=True)
        return upright(rgba[..., :3], (page.tags.valueof("Orientation", 1) - 1) % 4 + 1)  # libtiff has flipped it
    planes = page.asarray(squeeze=False)[:, 0]
    return np.asarray(planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1))


def _of_palette(indices: Array, colormap: Array) -> Array:
    """Programs widen 8-bit entries by 1, 256 or 257."""
    low, high = colormap & 255, colormap >> 8
    if not high.any() or ((low == 0) | (low == high)).all():
        colormap = (high if high.any() else low).astype(np.uint8)
    return np.asarray(colormap.T[indices[..., 0]])


def _of_lab(samples: Array, signed: bool) -> Array:
    middle = 1 << (8 * samples.itemsize - 1)
    opponents = samples[..., 1:].astype(f"i{samples.itemsize}") if signed else samples[..., 1:] - float(middle)
    return from_lab(np.dstack([samples[..., 0] * (100 / own_white(samples)), opponents * (128 / middle)]))


def _raster(path: Path, page: Any) -> Raster:
    kind, count = page.photometric, CHANNELS.get(page.photometric)
    if count is None or page.samplesperpixel < count:
        raise ValueError(f"its pixels ({getattr(kind, 'name', kind)}) are not grey, RGB, CMYK, YCbCr or Lab")
    samples, profile = _stored(path, page), page.iccprofile
    samples = samples.astype(np.uint8) if samples.dtype == bool else samples
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # tifffile widens 5-6-5
    white = 2**bits - 1 if samples.dtype.kind == "u" else 1
    # Some writers leave their fourth channel's role unsaid.
    roles = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * (samples.shape[2] == count + 1)
    alphas = [count + at for at, role in enumerate(roles) if role != EXTRASAMPLE.UNSPECIFIED][:1]
    if samples.shape[2] > count + len(alphas):
        warn_once(f"{path} has channels that are neither colour nor alpha. They are left out.")
    colours, alpha = samples[..., :count], samples[..., alphas]
    if kind in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        if kind == PHOTOMETRIC.PALETTE:
            colours = _of_palette(colours, page.colormap)
        else:
            colours, profile = _of_lab(colours, signed=kind == PHOTOMETRIC.CIELAB), None
        alpha, white = (alpha * float(own_white(colours)) / white).astype(colours.dtype), own_white(colours)
    elif kind == PHOTOMETRIC.MINISWHITE:
        colours = white - colours
    samples = np.dstack([colours, alpha]) if alphas else colours
    if samples.dtype.kind == "u" and white < 255:
        samples, white = (samples * (255 / white)).round().astype(np.uint8), 255
    return Raster(
        path,
        upright(samples, page.tags.valueof("Orientation", 1)),
        profile or SRGB,
        stated_white=white,
        inked=kind == PHOTOMETRIC.SEPARATED,
        premultiplied=bool(alphas) and roles[alphas[0] - count] == EXTRASAMPLE.ASSOCALPHA,
    )


def _rasters(path: Path) -> Generator[Raster]:
    with TiffFile(path) as file:
        for page in _pages(file):
            yield _raster(path, page)


def decode(path: Path) -> Iterator[Raster]:
    with closing(_rasters(path)) as rasters:
        while True:
            with _being_read.set(path):  # not across the yield, where the caller's own code runs
                raster = next(rasters, None)
            if raster is None:
                return
            yield raster
