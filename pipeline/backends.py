"""Choosing a backend, by name or as the fastest that works."""

import logging
import statistics
import time
from collections.abc import Callable

import torch

from holoserve.models.backends.backend import Backend
from holoserve.models.backends.cuda import CudaBackend, TensorRtBackend, has_kernels, why_no_gpu
from holoserve.models.networks.tensorrt_engine import installed_module
from holoserve.pipeline.probe import photo_like_field
from holoserve.pipeline.renderer import Renderer
from holoserve.protocol.errors import HoloserveError

BACKENDS: dict[str, Callable[[], Backend]] = {
    "cpu": Backend,
    "cuda": lambda: CudaBackend(has_kernels()),
    "tensorrt": lambda: TensorRtBackend(has_kernels()),
}
KERNELS_HINT = 'pip install ".[cuda]" adds faster kernels'

# Builds the rig's renderer on a backend, and proves it.
Build = Callable[[Backend], Renderer]

log = logging.getLogger(__name__)


def choose_renderer(name: str, build: Build) -> tuple[Renderer, str]:
    """A renderer, and why it is on that backend."""
    if name == "auto":
        renderer, reason = _fastest(build)
    elif name in BACKENDS:
        renderer, reason = _built(name, BACKENDS[name], build), "asked for by name"
    else:
        raise HoloserveError("no_backend", f"There is no backend {name!r}. Use one of: auto, {', '.join(BACKENDS)}.")
    if renderer.backend.name != "cpu":
        reason = f"{torch.cuda.get_device_name()}; {reason}{'' if has_kernels() else f'; {KERNELS_HINT}'}"
    return renderer, reason


def _built(name: str, backend: Callable[[], Backend], build: Build) -> Renderer:
    try:
        return build(backend())
    except HoloserveError:
        raise
    except Exception as error:  # drivers and their libraries fail in many ways
        if name == "cpu":
            raise
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        remedy = "Check the driver and the GPU's free memory (see docs/gpu.md), or use another --backend."
        raise HoloserveError("no_backend", f"The {name} backend can't run ({cause}). {remedy}") from error


def _frame_ms(renderer: Renderer) -> float:
    field, times = photo_like_field(renderer.field_shape).to(renderer.backend.device), []
    for _ in range(9):
        start = time.perf_counter()
        renderer.encode("field", field)
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def _fastest(build: Build) -> tuple[Renderer, str]:
    if cause := why_no_gpu():
        return build(Backend()), cause
    candidates = {"cuda": BACKENDS["cuda"]}
    if has_kernels():
        candidates["cuda with torch alone"] = lambda: CudaBackend(kernels=False)
    if installed_module():
        candidates["tensorrt"] = BACKENDS["tensorrt"]
    working: dict[str, Renderer] = {}
    notes = [] if installed_module() else ["TensorRT is not installed"]
    for name, backend in candidates.items():
        first = working.get("cuda")
        if first and (name != "tensorrt" or "models" not in first.description):
            continue  # it can't be faster
        try:
            working[name] = _built(name, backend, build)
        except HoloserveError as error:
            if error.code not in ("no_backend", "bad_model", "failed"):
                raise
            log.warning("Not using %s: %s", name, error)
            notes.append(f"{name} failed at start-up")
    if not working:
        return build(Backend()), ", ".join(notes)
    times = {name: _frame_ms(renderer) for name, renderer in working.items()}
    notes = [f"{name} takes {elapsed:.2f} ms" for name, elapsed in times.items()] + notes
    return working[min(times, key=times.__getitem__)], ", ".join(notes)
