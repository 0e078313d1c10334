"""What the benchmarks share."""

import sys
from pathlib import Path

from holoserve.cli.files.pictures import list_pictures, read_picture
from holoserve.optics.pictures import linear_light
from holoserve.pipeline.evaluation.comparison import covering

HOLOSERVE = Path(sys.executable).with_name("holoserve")


def amplitudes(folder, shape):
    """Each picture in the folder as (3, H, W) amplitudes that fill `shape`."""
    lights = (linear_light(read_picture(path), 3).expand(3, -1, -1) for path in list_pictures(folder))
    return [covering(light, shape).sqrt() for light in lights]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
