"""From an input on the backend's device to levels on it, with no server."""

import os
import time
from collections.abc import Callable

import torch

from holoserve.cli.benchmark.payloads import make_payload
from holoserve.cli.benchmark.processes import take_peak_mb
from holoserve.cli.benchmark.timing import Figures, Stages, repeat, summary
from holoserve.models.backends.backend import Backend, Work
from holoserve.models.backends.cuda import CudaBackend
from holoserve.pipeline import Pipeline, Rig


class EagerTorch(CudaBackend):
    """The same mathematics, with no fused kernel and no graph."""

    def __init__(self) -> None:
        super().__init__(kernels=False)

    def recorder(self) -> Callable[[Work], Work]:
        return Backend.recorder(self)


def _measure(pipeline: Pipeline, name: str, seconds: float) -> Figures:
    payload, device = make_payload(name, pipeline.rig, pipeline.field_shape), pipeline.backend.device
    arrays = [torch.from_numpy(array).to(device) for array in payload.arrays]
    options = {key: torch.from_numpy(value).to(device) for key, value in payload.options.items()}

    def whole(array: torch.Tensor) -> Stages:
        pipeline.encode_on_device(payload.kind, array, **options)
        return {}

    def by_stage(array: torch.Tensor) -> Stages:
        start = time.perf_counter()
        frame = pipeline.check(payload.kind, array, **options)
        check_ms = 1e3 * (time.perf_counter() - start)
        cycle = torch.empty(pipeline.cycle_shape(frame), dtype=pipeline.rig.level_dtype, device=device)
        return {"check": check_ms} | pipeline.render(frame, cycle).timing_ms

    take_peak_mb(os.getpid())
    figures = summary(repeat(whole, arrays, seconds))
    figures["timing_ms"] = summary(repeat(by_stage, arrays, seconds))["timing_ms"] | figures["timing_ms"]
    return figures | {"peak_mb": take_peak_mb(os.getpid())}


def measure(rig: Rig, backend: str, payloads: list[str], seconds: float) -> list[Figures]:
    """For a process of its own, whose memory is then this pipeline's and its inputs'."""
    pipeline = Pipeline(rig, EagerTorch() if backend == "eager" else backend)
    return [_measure(pipeline, name, seconds) for name in payloads]
