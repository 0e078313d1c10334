"""What the benchmarks share."""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from holoserve.files import list_pictures, read_picture
from holoserve.optics.beam import phasors
from holoserve.optics.pictures import linear_light
from holoserve.pipeline import Rig
from holoserve.pipeline.evaluation.comparison import covering

HOLOSERVE = Path(sys.executable).with_name("holoserve")


def amplitudes(folder, shape):
    """Each picture in the folder as (3, H, W) amplitudes that fill `shape`."""
    lights = (linear_light(read_picture(path), 3).expand(3, -1, -1) for path in list_pictures(folder))
    return [covering(light, shape).sqrt() for light in lights]


def ideal_light(levels):
    return phasors(torch.from_numpy(levels) * (2 * np.pi / 256))


def rig_of(width, height, name="dpm", lasers=3, **encoder):
    slm = {"width": width, "height": height} | ({} if lasers == 3 else {"wavelengths_nm": [520]})
    return Rig().merged(slm=slm, encoder={"name": name, **encoder})


def elapsed_ms(call, *arguments, **options):
    start = time.perf_counter()
    call(*arguments, **options)
    return 1e3 * (time.perf_counter() - start)


def median_ms(call, *arguments, repeats=15, **options):
    return np.median([elapsed_ms(call, *arguments, **options) for _ in range(repeats + 1)][1:])


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print_row(*["---"] * len(titles))
