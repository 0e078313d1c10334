"""The table that spots travel in: a row for each, of x, y, and optionally its power and then its focus."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.arrays import as_array
from holoserve.protocol.errors import HoloserveError

MAX_SPOTS = 10_000
COLUMNS = "x", "y", "power", "focus_dioptres"
DEFAULTS = 0.0, 0.0, 1.0, 0.0


def _numbers(values: Any, name: str) -> NDArray[Any]:
    try:
        array = as_array(values, "spots")
    except ValueError:
        raise HoloserveError("wrong_shape", f"The spots' {name} are ragged. Give each spot as many numbers.") from None
    if array.dtype.kind not in "fiub":
        raise HoloserveError("wrong_dtype", f"The spots' {name} are {array.dtype}. Give real numbers.")
    return array


def spot_table(places: Any, power: Any = None, focus_dioptres: Any = None) -> NDArray[np.float64]:
    """A new (N, 4) table, from (N, 2) places or from a table of up to four columns, and what is given beside it."""
    places = _numbers(places, "places")
    if places.ndim != 2 or not len(places) or not 2 <= places.shape[1] <= len(COLUMNS):
        message = f"The spots have shape {places.shape}. Give (N, 2), with a row of x and y for each of one or more."
        raise HoloserveError("wrong_shape", message)
    if len(places) > MAX_SPOTS:
        raise HoloserveError("too_large", f"There are {len(places)} spots; the limit is {MAX_SPOTS}.")
    table = np.tile(DEFAULTS, (len(places), 1))
    table[:, : places.shape[1]] = places
    for column, given in ((2, power), (3, focus_dioptres)):
        if given is None:
            continue
        name, values = COLUMNS[column], _numbers(given, f"values of {COLUMNS[column]}")
        if column < places.shape[1]:
            raise HoloserveError("bad_request", f"The spots' table has a column for {name}, so leave out {name}=.")
        if values.shape not in ((), (len(places),)):
            message = f"{name} has shape {values.shape}. Give one number for each of the {len(places)} spots."
            raise HoloserveError("wrong_shape", message)
        table[:, column] = values
    return table
