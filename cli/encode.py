"""holoserve encode and holoserve simulate: to levels and from them, with no server."""

import tempfile
from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from holoserve.cli.files.frames import list_inputs, read_file, read_input
from holoserve.cli.files.video import is_video
from holoserve.cli.outputs import LEVEL_SUFFIXES, check_not_input, check_suffix, write_levels, write_picture
from holoserve.optics.levels import as_levels
from holoserve.pipeline import Pipeline, load_rig
from holoserve.protocol.errors import HoloserveError


def _encode_file(pipeline: Callable[[], Pipeline], source: Path, output: Path, options: Namespace) -> None:
    kind, array, settings = read_input(source, options)
    levels, rig = pipeline().encode_on_device(kind, array, **settings), pipeline().rig
    if options.signal:
        if levels.ndim > 3 or rig.sequential:
            raise HoloserveError("bad_request", "This rig's holograms take turns, so there is no one signal to write.")
        levels = rig.signal.planes(levels)
    write_levels(output, as_levels(levels))


def _encode_folder(pipeline: Callable[[], Pipeline], options: Namespace) -> None:
    """All of it or none: the results wait in a hidden folder until the last is made."""
    check_not_input(options.output, options.file)
    sources: dict[str, Path] = {}
    for path in list_inputs(options.file):
        if (other := sources.setdefault(f"{path.stem}.{options.format or 'png'}".casefold(), path)) != path:
            raise HoloserveError("bad_file", f"{other} and {path} would be written to one file. Rename one.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".", dir=options.output if options.output.is_dir() else options.output.parent
    ) as waiting:
        for path in tqdm(sources.values(), "encoding", unit=" files"):
            try:
                _encode_file(pipeline, path, Path(waiting, f"{path.stem}.{options.format or 'png'}"), options)
            except HoloserveError as error:
                raise HoloserveError(error.code, f"{path.name}: {error.message} Nothing was written.") from None
        options.output.mkdir(exist_ok=True)
        for path in Path(waiting).iterdir():
            path.replace(options.output / path.name)


def encode(options: Namespace) -> None:
    pipeline = cache(lambda: Pipeline(options.rig and load_rig(options.rig), options.backend))  # once the input is read
    if options.file.is_dir():
        _encode_folder(pipeline, options)
        return
    if options.format or is_video(options.file):
        raise HoloserveError("bad_request", "Only a folder takes --format, and only `holoserve send` plays a video.")
    check_suffix(options.output, *LEVEL_SUFFIXES)
    for source in filter(None, (options.file, options.phase, options.depth)):
        check_not_input(options.output, source)
    _encode_file(pipeline, options.file, options.output, options)


def simulate(options: Namespace) -> None:
    check_suffix(options.output, ".png")
    check_not_input(options.output, options.file)
    kind, array = read_file(options.file, options.kind, options.variable)
    pipeline = Pipeline(options.rig and load_rig(options.rig), "cpu")
    if array.ndim == 3 and pipeline.rig.shape[0] == 1 and (array == array[0]).all():  # grey, saved as RGB
        array = array[0]
    levels = np.stack([pipeline.encode(kind, one) for one in (array if array.ndim == 4 else [array])])
    light = pipeline.simulator(levels, options.distance_mm)
    write_picture(options.output, light.picture())
    print(f"Wrote {options.output}. The efficiency is {light.efficiency:.1%}.")
