"""Picture files, still or animated."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from holoserve.files.formats import decoder_of, format_of
from holoserve.files.raster import Array, Raster
from holoserve.files.reporting import bad_file, reading

PICTURE_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".jfif", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".avif"),
    *(".heic", ".heif", ".hif", ".exr", ".pfm", ".pgm", ".ppm", ".pbm", ".pnm", ".tga", ".jp2"),
)
REMEDY = "Give a picture such as PNG or JPEG, a video such as MP4, or arrays in .npy, .npz or .mat."


def has_pages(path: Path) -> bool:
    """Whether it is animated, or has several pages."""
    with reading(path, REMEDY):
        return decoder_of(path).has_pages(path)


def read_pages(path: Path) -> Iterator[Raster]:
    with reading(path, REMEDY):
        yield from decoder_of(path).decode(path)


def read_raster(path: Path, layer: str | None = None, option: str = "--variable") -> Raster:
    """A still picture. `option` is how a user names a layer."""
    if has_pages(path):
        remedy = "`holoserve send` plays it. For anything else, save each as a file, and give their folder."
        raise bad_file(f"{path} has several pages or frames. {remedy}")
    with reading(path, REMEDY):
        if format_of(path) == "exr":
            from holoserve.files.formats.exr import decode_layer

            return decode_layer(path, layer, option)
        if layer:
            raise bad_file(f"{path} is a picture, and has no variables. Leave out {option}.")
        (raster,) = read_pages(path)
    return raster


def read_picture(path: str | PathLike[str], layer: str | None = None) -> Array:
    """A still picture as its author saw it, for `Client.show_image`.

    It is upright sRGB of shape (H, W), (H, W, 3) or (H, W, 4), in uint8, uint16 or floats from 0 to 1.

    Args:
        path: The picture's file.
        layer: Which layer of an OpenEXR file to read.
    """
    return read_raster(Path(path), layer).picture()
