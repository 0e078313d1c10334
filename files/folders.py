"""Which files of a folder are read, and in which order."""

import re
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path

from holoserve.files.arrays import ARRAY_SUFFIXES
from holoserve.files.pictures import PICTURE_SUFFIXES
from holoserve.files.reporting import bad_file, warn_once
from holoserve.files.video import VIDEO_SUFFIXES, is_video

# A lone point or comma makes a fraction. Several make a date or a version.
NUMBER = re.compile(r"([-+]?)((?<![\d.,])\d+[.,]\d+(?![.,]?\d)|\d+)")
NAMED = 5  # of the files that are left out


def in_natural_order(paths: Iterable[Path]) -> list[Path]:
    """By the numbers in their names: frame2 before frame10, and z-1 before z0.25 before z0.5."""
    pieces = {path: NUMBER.split(path.stem.casefold()) for path in paths}
    unsigned = {
        text
        for parts in pieces.values()
        for text, sign in zip(parts[::3], parts[1::3], strict=False)
        if sign != "-" and text[-1:].isalpha()
    }

    def key(path: Path, fractions: bool) -> tuple[tuple[str, tuple[float, ...]], ...]:
        parts, pairs = pieces[path], list[tuple[str, tuple[float, ...]]]()
        for text, sign, digits in zip(parts[::3], parts[1::3], parts[2::3], strict=False):
            # In frame-1 the hyphen only separates, unless there is a frame1 too.
            negative = sign == "-" and (text in unsigned or text.endswith(("_", "=", " ")) or not (text or pairs))
            whole, _, fraction = digits.replace(",", ".").partition(".")
            value = [float(f"{whole}.{fraction}")] if fraction and fractions else [int(whole), int(fraction or 0)]
            pairs.append((text, tuple(-one if negative else one for one in [*value, 0][:2])))
        return (*pairs, (parts[-1], ()))

    # Where 1.1 and 1.10 are different files, the point separates two counters.
    fractions = len({key(path, True) for path in pieces}) == len({key(path, False) for path in pieces})
    return sorted(pieces, key=lambda path: (key(path, fractions), path.name))


def _taken(folder: Path, entries: list[Path], wanted: Callable[[Path], bool], what: str) -> list[Path]:
    """Hidden files are the system's, and need no mention."""
    visible = {path: not path.is_dir() and wanted(path) for path in entries if not path.name.startswith(".")}
    if left := [str(path.relative_to(folder)) for path, taken in visible.items() if not taken]:
        more = f" and {len(left) - NAMED} more" if len(left) > NAMED else ""
        warn_once(f"Only {what} are read from {folder}. Left out: {', '.join(map(repr, left[:NAMED]))}{more}.")
    if len(left) == len(visible):
        raise bad_file(f"{folder} holds no pictures. Give a folder of {what}.")
    return [path for path, taken in visible.items() if taken]


def list_pictures(folder: str | PathLike[str]) -> list[Path]:
    """The still pictures in a folder and under it, in the order of their paths. It warns of other files.

    Args:
        folder: The folder.
    """

    def wanted(path: Path) -> bool:
        return path.suffix.lower() in PICTURE_SUFFIXES and not is_video(path)

    entries = [path for path in sorted(Path(folder).rglob("*")) if not path.is_dir()]
    return _taken(Path(folder), entries, wanted, "still pictures")


def list_inputs(folder: str | PathLike[str], *, videos: bool = False) -> list[Path]:
    """The pictures and arrays directly in a folder, in the order of their numbers. It warns of anything else.

    Args:
        folder: The folder.
        videos: Whether to list its videos too.
    """

    def wanted(path: Path) -> bool:
        known = path.suffix.lower() in (*PICTURE_SUFFIXES, *ARRAY_SUFFIXES, *VIDEO_SUFFIXES)
        return known and (videos or not is_video(path))

    what = "pictures, videos and arrays" if videos else "still pictures and arrays"
    return in_natural_order(_taken(Path(folder), sorted(Path(folder).glob("*")), wanted, what))
