"""How the readers refuse a file, and how they tell of what they left out or assumed."""

import logging
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from holoserve.protocol.errors import HoloserveError


def bad_file(message: str) -> HoloserveError:
    return HoloserveError("bad_file", message)


def open_regular(path: Path) -> BinaryIO:
    """A pipe or a device may never answer, or never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise bad_file(f"Can't read {path}: it is a folder, a pipe or a device. Give a file.")
    return path.open("rb")


@contextmanager
def reading(what: Path | str, remedy: str) -> Iterator[None]:
    """Whatever a decoder raises in the block becomes `bad_file`."""
    try:
        yield
    except HoloserveError, ModuleNotFoundError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise bad_file(f"Can't read {what}: {error.strerror}.") from None
    except Exception as error:  # the libraries' errors share no narrower base
        cause = " ".join(str(getattr(error, "strerror", None) or error).split()).rstrip(".")
        raise bad_file(f"Can't read {what}: {cause or 'it is damaged'}. {remedy}") from None


@lru_cache(4096)  # a loop reads the same files again and again
def warn_once(message: str) -> None:
    logging.getLogger("holoserve.files").warning(message)
