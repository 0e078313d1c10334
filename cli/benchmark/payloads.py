"""What the benchmarks show, and on which rigs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.cli.benchmark.rehearsal import bench_for, told_models
from holoserve.optics.patterns import photo_like_field
from holoserve.pipeline import Rig
from holoserve.protocol.kinds import Kind

COUNT = 3  # of different frames, which take turns: one alone would be timed from the cache
PANELS = ("ideal", "calibrated")

Frame = dict[str, Any]  # the array, and any depth map, by their names in `Client.show` and `Pipeline.encode`


@dataclass(frozen=True)
class Payload:
    kind: Kind
    frames: list[Frame]


def rig_of(width: int, height: int, lasers: int = 3, name: str = "dpm", **encoder: Any) -> Rig:
    slm = {"width": width, "height": height} | ({} if lasers == 3 else {"wavelengths_nm": [520]})
    return Rig().merged(slm=slm, encoder={"name": name, **encoder})


@contextmanager
def on_panel(rig: Rig, panel: str) -> Iterator[Rig]:
    """A "calibrated" rig has both flips, and a model of each laser's response, wavefront, crosstalk and beam."""
    if panel != "calibrated":
        yield rig
        return
    with TemporaryDirectory() as folder:
        paths = [Path(folder, f"{laser}.npz") for laser in range(rig.shape[0])]
        for path, entries in zip(paths, told_models(bench_for(rig, 2000), rig), strict=True):
            MeasuredPanel.of(entries).write(path)
        yield rig.merged(slm={"flip_x": True, "flip_y": True}, calibration={"model": list(map(str, paths))})


def _hills_mm(rig: Rig, seed: int) -> NDArray[Any]:
    heights = torch.rand((1, 1, 7, 12), generator=torch.Generator().manual_seed(seed))
    return (5 + 10 * torch.nn.functional.interpolate(heights, rig.panel, mode="bilinear"))[0, 0].numpy()


def make_payload(name: str, rig: Rig, field_shape: tuple[int, ...] | None = None) -> Payload:
    field = photo_like_field(field_shape if field_shape and name.endswith("field") else rig.shape)
    kind: Kind
    match name:
        case "field":
            kind, array = "field", field.numpy()
        case "half-field":
            kind, array = "field", torch.view_as_real(field).half().numpy()
        case "phase":
            kind, array = "phase", field.angle().numpy()
        case "levels":
            top, dtype = rig.level_count - 1, np.uint16 if rig.slm.bits else np.uint8
            kind, array = "levels", np.random.default_rng(0).integers(0, top, rig.shape, dtype, endpoint=True)
        case _:
            kind, array = "image", (255 * field.abs().clamp(max=1)).byte().permute(1, 2, 0).squeeze(2).numpy()
    frames = [{"array": np.ascontiguousarray(np.roll(array, 37 * shift, 1))} for shift in range(COUNT)]
    if name == "rgb-d":
        frames = [frame | {"depth_mm": _hills_mm(rig, seed)} for seed, frame in enumerate(frames)]
    return Payload(kind, frames)
