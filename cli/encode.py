"""holoserve encode and holoserve simulate: to levels and from them, with no server."""

from argparse import Namespace
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
from tqdm import tqdm

from holoserve.cli.outputs import LEVEL_SUFFIXES, check_not_input, check_suffix, filling, write_levels, write_picture
from holoserve.cli.signals import unwinding_on_signals
from holoserve.files import Frame, Meaning, is_video, list_inputs, read_file, read_frame
from holoserve.optics.levels import Levels, as_levels
from holoserve.optics.pictures import linear_to_picture
from holoserve.pipeline import Pipeline, load_rig
from holoserve.pipeline.reconstruction import focal_stack
from holoserve.pipeline.rig_file import files_of
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

MOST_PLANES = 1000


def _inputs(options: Namespace) -> list[Path | None]:
    """The files that the command reads, with those that its rig names."""
    paths = [getattr(options, name, None) for name in ("file", "phase", "depth")]
    return paths + (files_of(load_rig(options.rig)) if options.rig else [])


def _encode_file(pipeline: Callable[[], Pipeline], source: Path, output: Path, options: Namespace) -> None:
    kind, array, settings = read_frame(source, Meaning.of(options)).for_lasers(pipeline().rig.shape[0])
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


def _write_stack(pipeline: Pipeline, levels: Levels, distances_mm: list[float], output: Path) -> None:
    """One plane at a time, since a whole stack may not fit in memory."""
    planes = tqdm(focal_stack(pipeline, levels, distances_mm), "planes", len(distances_mm))
    if output.suffix.lower() == ".npy":
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(distances_mm), *pipeline.rig.shape)}
        with replacing(output) as scratch, scratch.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(plane.numpy().tobytes() for plane in planes)
        return
    names = [f"{number:03}_{round(distance_mm, 4) + 0:g}mm.png" for number, distance_mm in enumerate(distances_mm)]
    with filling(output, names) as waiting:
        for name, plane in zip(names, planes, strict=True):
            write_picture(waiting / name, linear_to_picture(plane))


@unwinding_on_signals()
def simulate(options: Namespace) -> None:
    if not options.stack:
        check_suffix(options.output, ".png")
    elif options.stack[2] not in range(1, MOST_PLANES + 1):
        raise HoloserveError("bad_request", f"--stack takes two distances, and a count from 1 to {MOST_PLANES}.")
    elif options.output.suffix.lower() in (".png", ".bmp", ".gif", ".tif", ".tiff", ".jpg", ".npz", ".mat"):
        raise HoloserveError("bad_file", f"Can't write a stack as {options.output}. Name a folder, or end it in .npy.")
    check_not_input([options.output], _inputs(options))
    frame = Frame(*read_file(options.file, options.kind, options.variable), {})
    pipeline = Pipeline(options.rig and load_rig(options.rig), "cpu")
    kind, array, _ = frame.for_lasers(pipeline.rig.shape[0])
    levels = np.stack([pipeline.encode(kind, one) for one in (array if array.ndim == 4 else [array])])
    if options.stack:
        first_mm, last_mm, count = options.stack
        _write_stack(pipeline, levels, np.linspace(first_mm, last_mm, int(count)).tolist(), options.output)
        print(f"Wrote {options.output}, from {first_mm:g} to {last_mm:g} mm.")
        return
    light = pipeline.simulator(levels, options.distance_mm)
    write_picture(options.output, light.picture())
    print(f"Wrote {options.output}. The efficiency is {light.efficiency:.1%}.")
