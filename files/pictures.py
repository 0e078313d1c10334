"""Picture files."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, ImageSequence

from holoserve.protocol.errors import HoloserveError

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
SUBFILE_TYPE, BITS_PER_SAMPLE = 254, 258  # TIFF's tags
PROFILE_SPACES = {b"GRAY": ("gray", 1), b"RGB ": ("rgb", 3), b"CMYK": ("cmyk", 4)}


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """So that frame2 comes before frame10."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path).casefold()))


def list_pictures(folder: Path) -> list[Path]:
    """The pictures in a folder and those under it, less hidden files."""
    found = [path for path in sorted(folder.rglob("[!.]*")) if path.suffix.lower() in PICTURE_SUFFIXES]
    if not found:
        raise HoloserveError("bad_file", f"{folder} holds no pictures. Give a folder of {', '.join(PICTURE_SUFFIXES)}.")
    return found


def _has_deep_colour(image: Any) -> bool:
    """Pillow would keep only its upper 8 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "TIFF":
        return 16 in image.tag_v2.get(BITS_PER_SAMPLE, ())
    return bool(image.format == "PNG" and ";16" in image.tile[0].args)


def _deep_colour(path: Path, image: Image.Image) -> NDArray[Any]:
    import imagecodecs

    picture = (imagecodecs.png_decode if image.format == "PNG" else imagecodecs.tiff_decode)(path.read_bytes())
    picture = picture if picture.shape[-1] <= 4 else np.moveaxis(picture, 0, -1)
    picture = picture[..., [0, 0, 0, 1]] if picture.shape[-1] == 2 else picture
    if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) != 1:
        planes = [Image.fromarray(plane) for plane in np.moveaxis(picture, -1, 0)]
        for plane in planes:
            plane.getexif()[ExifTags.Base.Orientation] = orientation
        picture = np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])
    return np.asarray(picture)


def _check_one_page(path: Path, image: Any) -> None:
    """A thumbnail or a mask is no page."""
    if image.format == "TIFF":
        if sum(not page.getexif().get(SUBFILE_TYPE, 0) & 5 for page in ImageSequence.Iterator(image)) > 1:
            raise HoloserveError("bad_file", f"{path} has several pages. Save each as a file, and give their folder.")
        image.seek(0)


def _in_srgb(pixels: NDArray[Any], profile: bytes) -> NDArray[Any]:
    """Alpha stays as it is, and so do the pixels of a profile that is sRGB but for rounding."""
    import imagecodecs

    space, inks = PROFILE_SPACES.get(profile[16:20], ("rgb", 3))
    planes = np.atleast_3d(pixels)
    colours, alpha = planes[..., : min(inks, planes.shape[2])], planes[..., max(3, inks) :]
    colours = np.ascontiguousarray(np.broadcast_to(colours, (*planes.shape[:2], inks)))
    options: dict[str, Any] = {"colorspace": space, "outcolorspace": "rgb", "intent": imagecodecs.CMS.INTENT.PERCEPTUAL}
    srgb = imagecodecs.cms_transform(
        colours[..., 0] if inks == 1 else colours, profile, imagecodecs.cms_profile("srgb"), **options
    )
    if inks < 4 and np.abs(np.subtract(srgb, colours, dtype=np.float32)).max() < np.iinfo(pixels.dtype).max / 200:
        return pixels
    return np.dstack([srgb, alpha])


def read_pixels(path: Path, *, managed: bool = False) -> NDArray[Any]:
    """(H, W), (H, W, 3) or (H, W, 4), upright, at the file's own depth. `managed` turns its profile into sRGB."""
    try:
        with Image.open(path) as opened:
            _check_one_page(path, opened)
            profile = opened.info.get("icc_profile") if managed else None
            if _has_deep_colour(opened):
                pixels = _deep_colour(path, opened)
                return _in_srgb(pixels, profile) if profile else pixels
            image = ImageOps.exif_transpose(opened)
            # Converting the deep modes would clip them to 8 bits.
            if (
                image.mode not in ("I", "F")
                and not image.mode.startswith("I;16")
                and not (profile and image.mode == "CMYK")
            ):
                grey = image.mode in ("1", "L")
                image = image.convert("RGBA" if image.has_transparency_data else "L" if grey else "RGB")
            pixels = np.asarray(image)
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
        return _in_srgb(pixels, profile) if profile and pixels.dtype.kind == "u" else pixels
    except (OSError, ValueError, SyntaxError, RuntimeError, Image.DecompressionBombError) as error:
        remedy = "Give a picture such as PNG or JPEG, or arrays in .npy, .npz or .mat."
        raise HoloserveError("bad_file", f"Can't read {path}: {error}. {remedy}") from None


def read_picture(path: Path) -> NDArray[Any]:
    picture = read_pixels(path, managed=True)
    if picture.dtype.kind == "i" or (picture.dtype.kind == "f" and not 0 <= picture.min() <= picture.max() <= 1):
        remedy = "Save it with 8 or 16 bits, or as floats from 0 to 1."
        raise HoloserveError("bad_file", f"Can't read {path}: its values have no known white. {remedy}")
    return picture


def read_planes(path: Path) -> NDArray[Any]:
    """A picture that holds numbers, not sRGB: (H, W) or (H, W, 3)."""
    pixels = read_pixels(path)
    if pixels.ndim == 2:
        return pixels
    if (pixels[..., 3:] != np.iinfo(pixels.dtype).max).any():
        raise HoloserveError("bad_file", f"{path} is partly transparent, which numbers can't be. Save it opaque.")
    return pixels[..., :3]
