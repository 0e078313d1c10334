"""holoserve encode and holoserve simulate: to levels and from them, with no server."""

from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from holoserve.cli.outputs import LEVEL_SUFFIXES, check_not_input, check_suffix, filling, write_levels, write_picture
from holoserve.cli.signals import unwinding_on_signals
from holoserve.files import Meaning, is_video, list_inputs, read_file, read_frame
from holoserve.optics.levels import as_levels
from holoserve.pipeline import Pipeline, load_rig
from holoserve.pipeline.rig_file import files_of
from holoserve.protocol.errors import HoloserveError


def _inputs(options: Namespace) -> list[Path | None]:
    """The files that the command reads, with those that its rig names."""
    paths = [getattr(options, name, None) for name in ("file", "phase", "depth")]
    return paths + (files_of(load_rig(options.rig)) if options.rig else [])


def _encode_file(pipeline: Callable[[], Pipeline], source: Path, output: Path, options: Namespace) -> None:
    kind, array, settings = read_frame(source, Meaning.of(options))
    levels, rig = pipeline().encode_on_device(kind, array, **settings), pipeline().rig
    if options.signal:
        if levels.ndim > 3 or rig.sequential:
            raise HoloserveError("bad_request", "This rig's holograms take turns, so there is no one signal to write.")
        levels = rig.signal.planes(levels)
    write_levels(output, as_levels(levels))


def _encode_folder(pipeline: Callable[[], Pipeline], options: Namespace) -> None:
    sources: dict[str, Path] = {}
    for path in list_inputs(options.file):
        if (other := sources.setdefault(path.stem.casefold(), path)) != path:
            raise HoloserveError("bad_file", f"{other} and {path} would be written to one file. Rename one.")
    names = {path: f"{path.stem}.{options.format or 'png'}" for path in sources.values()}
    check_not_input([options.output, *(options.output / name for name in names.values())], [*_inputs(options), *names])
    with filling(options.output, names.values()) as waiting:
        for path, name in tqdm(names.items(), "encoding", unit=" files"):
            try:
                _encode_file(pipeline, path, waiting / name, options)
            except HoloserveError as error:
                raise HoloserveError(error.code, f"{path.name}: {error.message} Nothing was written.") from None


@unwinding_on_signals()
def encode(options: Namespace) -> None:
    pipeline = cache(lambda: Pipeline(options.rig and load_rig(options.rig), options.backend))  # once the input is read
    if options.file.is_dir():
        _encode_folder(pipeline, options)
        return
    if options.format or is_video(options.file):
        raise HoloserveError("bad_request", "Only a folder takes --format, and only `holoserve send` plays a video.")
    check_suffix(options.output, *LEVEL_SUFFIXES)
    check_not_input([options.output], _inputs(options))
    _encode_file(pipeline, options.file, options.output, options)


def simulate(options: Namespace) -> None:
    check_suffix(options.output, ".png")
    check_not_input([options.output], _inputs(options))
    kind, array = read_file(options.file, options.kind, options.variable)
    pipeline = Pipeline(options.rig and load_rig(options.rig), "cpu")
    if array.ndim == 3 and pipeline.rig.shape[0] == 1 and (array == array[0]).all():  # grey, saved as RGB
        array = array[0]
    levels = np.stack([pipeline.encode(kind, one) for one in (array if array.ndim == 4 else [array])])
    light = pipeline.simulator(levels, options.distance_mm)
    write_picture(options.output, light.picture())
    print(f"Wrote {options.output}. The efficiency is {light.efficiency:.1%}.")
