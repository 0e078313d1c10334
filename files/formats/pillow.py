"""JPEG, PNG, GIF, WebP, AVIF, BMP and whatever else Pillow opens."""

import logging
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from holoserve.files.colour import ADOBE_RGB, BT709, SRGB, Space
from holoserve.files.raster import Array, Raster, upright

LEAST_DELAY_MS, USUAL_DELAY_MS = 10, 100  # browsers give a GIF's frames the second if they ask for the first or less
UNCALIBRATED = 0xFFFF  # EXIF's colour space
JPEG_2000_START, JPEG_2000_BITS_AT = b"\xff\x4f\xff\x51", 42  # the codestream, and its first channel's depth less 1

# libpng remarks on harmless things, such as interlacing, each time that it reads them.
logging.getLogger("imagecodecs").addFilter(lambda record: not record.getMessage().startswith("PNG warning"))


def _open(path: Path) -> Any:
    try:
        image = Image.open(path)
    except UnidentifiedImageError:
        raise ValueError("it is damaged, or of no known format") from None
    if image.format == "EPS":  # Pillow would have Ghostscript run it, for as long as it liked
        image.close()
        raise ValueError("it is a PostScript program")
    return image


def _frames(image: Any) -> range:
    """The others in a phone's JPEG are previews and maps, and an animated PNG may start with a stand-in."""
    count = 1 if image.format in ("MPO", "PSD") else getattr(image, "n_frames", 1)
    return range(int(bool(image.info.get("default_image")) and count > 1), count)


def has_pages(path: Path) -> bool:
    with _open(path) as image:
        return len(_frames(image)) > 1


def _png_chunks(data: bytes, *kinds: bytes) -> dict[bytes, bytes]:
    """Pillow drops cICP, and finds a late eXIf only by decoding the pixels."""
    found, at = {}, 8
    while at + 8 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        if kind in kinds:
            found[kind] = data[at + 8 : at + 8 + length]
        if kind == b"IEND":
            return found
        at += length + 12
    raise ValueError("it is cut short")


def _png_colour(info: dict[str, Any], codes: bytes | None) -> Space | bytes:
    """In the standard's order of rank. A gamma of 2.2 is how programs without a profile write sRGB."""
    if codes:
        return Space.of_codes(codes[0], codes[1])
    if info.get("icc_profile") or "srgb" in info:
        return info.get("icc_profile") or SRGB
    gamma, points = 1 / (info.get("gamma") or 1 / 2.2), info.get("chromaticity")
    primaries = (*points[2:], *points[:2]) if points and all(points[1::2]) else BT709
    return Space(
        BT709 if np.allclose(primaries, BT709, atol=1e-3) else primaries, "srgb" if 2.15 < gamma < 2.25 else gamma
    )


def _colour(image: Any, path: Path) -> Space | bytes:
    if image.info.get("icc_profile"):
        return bytes(image.info["icc_profile"])
    if image.format == "AVIF":  # Pillow doesn't pass these codes on
        with path.open("rb") as file:
            codes = re.search(rb"colrnclx\0(.)\0(.)", file.read(2**16), re.DOTALL)
        return Space.of_codes(ord(codes[1]), ord(codes[2])) if codes else SRGB
    exif = image.getexif()
    if exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace) == UNCALIBRATED:
        stated = ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif)
        if stated and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03":
            return Space(ADOBE_RGB, 2.2)  # a camera says so in this way, with no profile
    return SRGB


def _samples(image: Any) -> Array:
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.asarray(image).astype(np.uint16)
    if image.mode in ("I", "F", "CMYK"):
        return np.array(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _deep_jpeg_2000(path: Path) -> Raster | None:
    """Pillow rounds deep colour to 8 bits, and white then overflows to black. OpenJPEG applies any profile itself."""
    data = path.read_bytes()
    if (bits := data[data.index(JPEG_2000_START) + JPEG_2000_BITS_AT] + 1) <= 8:
        return None
    return Raster(path, imagecodecs.jpeg2k_decode(data), stated_white=2**bits - 1)


def decode(path: Path) -> Iterator[Raster]:
    with _open(path) as image:
        if image.format == "JPEG2000" and image.mode in ("LA", "RGB", "RGBA") and (deep := _deep_jpeg_2000(path)):
            yield deep
            return
        frames, data = _frames(image), path.read_bytes() if image.format == "PNG" else None
        chunks = _png_chunks(data, b"cICP", b"eXIf") if data else {}
        if b"eXIf" in chunks:
            image.info["exif"] = chunks[b"eXIf"]
        colour = _png_colour(image.info, chunks.get(b"cICP")) if data else _colour(image, path)
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
        for index in frames:
            if frames.stop > 1:
                image.seek(index)
            if data and frames.stop == 1:  # libpng keeps 16-bit colour and all transparency, which Pillow doesn't
                samples = upright(imagecodecs.png_decode(data), orientation)
            else:
                samples = _samples(image if orientation == 1 else ImageOps.exif_transpose(image))
            delay_ms = image.info.get("duration") or 0
            delay_ms = delay_ms if delay_ms > LEAST_DELAY_MS * (image.format == "GIF") else USUAL_DELAY_MS
            yield Raster(
                path,
                np.atleast_3d(samples),
                colour,
                inked=image.mode == "CMYK",
                duration_s=delay_ms / 1e3 if len(frames) > 1 else None,
            )
