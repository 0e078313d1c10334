"""Spots, and their measured powers, in CSV files."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from holoserve.calibration.tables import read_table
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing
from holoserve.protocol.messages import SpotUnit
from holoserve.protocol.spots import MAX_SPOTS, spot_table

PLACES: dict[SpotUnit, tuple[str, str]] = {"deg": ("x_deg", "y_deg"), "camera_px": ("x_px", "y_px")}
OTHERS = "power", "focus_dioptres", "correction"
MOST_BYTES = 400 * MAX_SPOTS


def _read(path: Path, meaning: str, widths: tuple[int, ...]) -> tuple[list[str], NDArray[np.float64]]:
    """The words of the header, and the rows. Raises OSError or ValueError."""
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES} bytes, and the limit is {MAX_SPOTS} spots")
    heading, rows = read_table(path, meaning, widths)
    if not rows:
        raise ValueError(f"it has no line of {meaning}")
    if uneven := [index for index, row in enumerate(rows) if len(row) != len(rows[0])]:
        raise ValueError(f"spot {uneven[0]}, counting from 0, has {len(rows[uneven[0]])} numbers, not {len(rows[0])}")
    return re.findall(r'[^\s,;"]+', re.sub("#.*", "", heading).lower()), np.array(rows)


@dataclass(frozen=True)
class SpotFile:
    table: NDArray[np.float64]  # (N, 4), with the powers that are wanted
    corrections: NDArray[np.float64]  # (N,) by which feedback found that those must be multiplied
    unit: SpotUnit = "deg"

    @classmethod
    def read(cls, path: Path) -> Self:
        """A header may name the columns, in any order. Without one they are those of the table."""
        try:
            names, rows = _read(path, "2 to 5 numbers", (2, 3, 4, 5))
            names = names or [*PLACES["deg"], *OTHERS[:2]][: rows.shape[1]]
            unit: SpotUnit = "camera_px" if "x_px" in names else "deg"
            columns = dict(zip(names, rows.T, strict=False))
            if not set(PLACES[unit]) <= set(names) <= {*PLACES[unit], *OTHERS}:
                wanted = f"x_deg and y_deg, or x_px and y_px, and any of {', '.join(OTHERS)}"
                raise ValueError(f"its header is {' '.join(names)[:80]!r}. Name {wanted}; put # before a comment")
            if not len(columns) == len(names) == rows.shape[1]:
                raise ValueError(f"it has {rows.shape[1]} columns, and needs a header with a different name for each")
            if (corrections := columns.get("correction", np.ones(len(rows)))).min() <= 0:
                raise ValueError("a correction is not above 0")
        except (OSError, ValueError) as error:
            raise HoloserveError("bad_file", f"Can't use the spots in {path}: {error}.") from None
        places = np.column_stack([columns[name] for name in PLACES[unit]])
        return cls(spot_table(places, columns.get("power"), columns.get("focus_dioptres")), corrections, unit)

    def write(self, path: Path) -> None:
        header, rows = ",".join([*PLACES[self.unit], *OTHERS]), np.column_stack([self.table, self.corrections])
        with replacing(path) as scratch:
            scratch.write_text("\n".join([header, *(",".join(map(repr, row)) for row in rows.tolist()), ""]))


def read_powers(path: Path) -> NDArray[np.float64]:
    try:
        return _read(path, "one number", (1,))[1][:, 0]
    except (OSError, ValueError) as error:
        raise HoloserveError("bad_file", f"Can't use the powers in {path}: {error}.") from None
