"""From an input on the backend's device to levels on it, with no server."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from holoserve.cli.benchmark.inputs import frames
from holoserve.models.backends.backend import Backend, Work
from holoserve.models.backends.cuda import CudaBackend
from holoserve.pipeline import Pipeline, Rig
from holoserve.protocol.messages import Kind

ORAP_4K = {
    "slm": {"width": 3840, "height": 2160, "wavelengths_nm": [520]},
    "encoder": {"name": "orap", "layout": "paper", "masks": []},
}
WARM_UP_FRAMES = 3


@dataclass(frozen=True)
class Case:
    name: str
    kind: Kind
    settings: dict[str, Any]
    depth: bool = False


CASES = (
    Case("Field, shuffleresnet", "field", {}),
    Case("Field, shuffleresnet, refine 3", "field", {"encoder": {"refine": 3}}),
    Case("Field, dpm", "field", {"encoder": {"name": "dpm"}}),
    Case("Field, orap, one laser at 3840 x 2160", "field", ORAP_4K),
    Case("Picture, shuffleresnet", "image", {}),
    Case("Picture with depth, shuffleresnet", "image", {}, depth=True),
    Case("Picture, orap", "image", {"encoder": {"name": "orap"}}),
)


class EagerTorch(CudaBackend):
    """The same mathematics, with no fused kernel and no graph."""

    def __init__(self) -> None:
        super().__init__(kernels=False)

    def recorder(self) -> Callable[[Work], Work]:
        return Backend.recorder(self)


def _times_ms(pipeline: Pipeline, case: Case, seconds: float) -> list[float]:
    """By the host's clock, with the check of the input and the automatic exposure."""
    device = pipeline.backend.device
    inputs = [
        (array.to(device), {name: value.to(device) for name, value in options.items()})
        for array, options in frames(
            case.kind, pipeline.field_shape if case.kind == "field" else pipeline.rig.shape, case.depth
        )
    ]
    times: list[float] = []
    for array, options in itertools.cycle(inputs):
        start = time.perf_counter()
        pipeline.encode_on_device(case.kind, array, **options)
        times.append(1e3 * (time.perf_counter() - start))
        if sum(times[WARM_UP_FRAMES:]) > 1e3 * seconds:
            break
    return times[WARM_UP_FRAMES:]


def measure(rig: Rig, backend: Backend, seconds: float) -> Iterator[dict[str, Any]]:
    for case in CASES:
        changed = (rig.on_ideal_panel() if "slm" in case.settings else rig).merged(**case.settings)
        p50, p99 = np.percentile(_times_ms(Pipeline(changed, backend), case, seconds), (50, 99)).tolist()
        row = {"case": case.name, "p50_ms": p50, "p99_ms": p99}
        if backend.device.type == "cuda":
            eager_ms = float(np.median(_times_ms(Pipeline(changed, EagerTorch()), case, seconds)))
            row |= {"eager_ms": eager_ms, "speed_up": eager_ms / p50}
            torch.cuda.empty_cache()
        yield row
