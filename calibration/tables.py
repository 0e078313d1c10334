"""Tables of numbers, as people and spreadsheets save them."""

import csv
import math
from pathlib import Path


def _numbers(line: str) -> list[float]:
    delimiter = next((mark for mark in ";\t," if mark in line), " ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [float(cell.replace(",", ".")) for cell in cells if cell.strip()]


def read_rows(path: Path, meaning: str, widths: tuple[int, ...]) -> list[list[float]]:
    """Rows of any of these widths, less titles and headers. Raises OSError, or ValueError naming the line."""
    rows: list[list[float]] = []
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), start=1):
        try:
            row = _numbers(line.partition("#")[0].strip())
        except (ValueError, csv.Error):
            if not rows and not line.lstrip("\"' \t")[:1].isdigit():
                continue  # a title or a header
            row = [math.nan]
        if row and (len(row) not in widths or not math.isfinite(sum(row))):
            raise ValueError(f"line {number} is {line[:60]!r}, not {meaning}")
        if row:
            rows.append(row)
    return rows
