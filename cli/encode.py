"""holoserve encode."""

from argparse import Namespace

from holoserve.cli.inputs import read_input
from holoserve.cli.outputs import LEVEL_SUFFIXES, write_levels
from holoserve.pipeline import Pipeline, load_rig
from holoserve.protocol.errors import HoloserveError


def encode(options: Namespace) -> None:
    if options.output.suffix.lower() not in LEVEL_SUFFIXES:
        raise HoloserveError("bad_file", f"Can't write {options.output}. End it in {', '.join(LEVEL_SUFFIXES)}.")
    if options.output.resolve() == options.file.resolve():
        raise HoloserveError("bad_file", f"Writing {options.output} would destroy the input. Choose another name.")
    kind, array, settings = read_input(options)
    pipeline = Pipeline(options.rig and load_rig(options.rig), options.backend)
    levels = pipeline.encode(kind, array, **settings)
    if levels.ndim > 3 and options.output.suffix.lower() != ".npy":
        raise HoloserveError("bad_file", f"A cycle of {len(levels)} holograms is no one picture. Write it as .npy.")
    write_levels(options.output, levels)
