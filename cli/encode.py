"""holoserve encode and holoserve simulate: to levels and from them, with no server."""

from argparse import Namespace

import numpy as np

from holoserve.cli.inputs import read_file, read_input
from holoserve.cli.outputs import LEVEL_SUFFIXES, check_not_input, check_suffix, write_levels, write_picture
from holoserve.optics.levels import as_levels
from holoserve.pipeline import Pipeline, load_rig
from holoserve.protocol.errors import HoloserveError


def encode(options: Namespace) -> None:
    check_suffix(options.output, *LEVEL_SUFFIXES)
    check_not_input(options.output, options.file)
    kind, array, settings = read_input(options)
    pipeline = Pipeline(options.rig and load_rig(options.rig), options.backend)
    levels = pipeline.encode_on_device(kind, array, **settings)
    if options.signal:
        if levels.ndim > 3 or pipeline.rig.sequential:
            raise HoloserveError("bad_request", "This rig's holograms take turns, so there is no one signal to write.")
        levels = pipeline.rig.signal.planes(levels)
    write_levels(options.output, as_levels(levels))


def simulate(options: Namespace) -> None:
    check_suffix(options.output, ".png")
    check_not_input(options.output, options.file)
    kind, array = read_file(options.file, options.kind)
    if kind == "levels" and array.dtype.kind == "f":
        raise HoloserveError(
            "bad_file", f"{options.file} holds floats, not levels. If they are radians, add --as phase."
        )
    pipeline = Pipeline(options.rig and load_rig(options.rig), "cpu")
    if array.ndim == 3 and pipeline.rig.shape[0] == 1 and (array == array[0]).all():  # grey, saved as RGB
        array = array[0]
    levels = np.stack([pipeline.encode(kind, one) for one in (array if array.ndim == 4 else [array])])
    light = pipeline.simulator(levels, options.distance_mm)
    write_picture(options.output, light.picture())
    print(f"Wrote {options.output}. The efficiency is {light.efficiency:.1%}.")
