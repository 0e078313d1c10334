"""Choosing a backend, by name or as the fastest that works."""

import logging
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch

from holoserve.models.backends.backend import Backend
from holoserve.models.backends.cuda import CudaBackend, TensorRtBackend, has_kernels, why_no_gpu
from holoserve.models.networks.tensorrt_engine import installed_module
from holoserve.optics.patterns import photo_like_field
from holoserve.protocol.errors import HoloserveError

if TYPE_CHECKING:
    from holoserve.pipeline.pipeline import Pipeline

BACKENDS: dict[str, Callable[[], Backend]] = {
    "cpu": Backend,
    "cuda": lambda: CudaBackend(has_kernels()),
    "tensorrt": lambda: TensorRtBackend(has_kernels()),
}
KERNELS_HINT = 'pip install ".[cuda]" adds faster kernels'

# Builds the rig's pipeline on a backend, and proves it.
Build = Callable[[Backend], "Pipeline"]

log = logging.getLogger(__name__)


def choose_backend(name: str, build: Build) -> tuple[Backend, str]:
    """A backend, and why it is that one."""
    if name == "auto":
        backend, reason = _fastest(build)
    elif name in BACKENDS:
        with blamed_on(name):
            backend, reason = BACKENDS[name](), "asked for by name"
    else:
        raise HoloserveError("no_backend", f"There is no backend {name!r}. Use one of: auto, {', '.join(BACKENDS)}.")
    if backend.name != "cpu":
        reason = f"{torch.cuda.get_device_name()}; {reason}{'' if has_kernels() else f'; {KERNELS_HINT}'}"
    return backend, reason


@contextmanager
def blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except HoloserveError:
        raise
    except Exception as error:  # drivers and their libraries fail in many ways
        if name == "cpu":
            raise
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        remedy = "Check the driver and the GPU's free memory (see docs/gpu.md), or use another --backend."
        raise HoloserveError("no_backend", f"The {name} backend can't run ({cause}). {remedy}") from error


def _frame_ms(pipeline: Pipeline) -> float:
    field, times = photo_like_field(pipeline.field_shape).to(pipeline.backend.device), []
    for _ in range(9):
        start = time.perf_counter()
        pipeline.encode_on_device("field", field)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def _fastest(build: Build) -> tuple[Backend, str]:
    if cause := why_no_gpu():
        return Backend(), cause
    candidates = {"cuda": BACKENDS["cuda"]}
    if has_kernels():
        candidates["cuda with torch alone"] = lambda: CudaBackend(kernels=False)
    if installed_module():
        candidates["tensorrt"] = BACKENDS["tensorrt"]
    working: dict[str, Pipeline] = {}
    notes = [] if installed_module() else ["TensorRT is not installed"]
    for name, backend in candidates.items():
        first = working.get("cuda")
        if first and (name != "tensorrt" or "models" not in first.description):
            continue  # it can't be faster
        try:
            with blamed_on(name):
                working[name] = build(backend())
        except HoloserveError as error:
            if error.code not in ("no_backend", "bad_model", "failed"):
                raise
            log.warning("Not using %s: %s", name, error)
            notes.append(f"{name} failed at start-up")
    if not working:
        return Backend(), ", ".join(notes)
    times = {name: _frame_ms(pipeline) for name, pipeline in working.items()}
    notes = [f"{name} takes {elapsed:.2f} ms" for name, elapsed in times.items()] + notes
    return working[min(times, key=times.__getitem__)].backend, ", ".join(notes)
