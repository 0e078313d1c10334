"""The proof that a GPU backend makes the same light as the CPU."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from holoserve.optics import metrics
from holoserve.optics.beam import Beam, phasors
from holoserve.optics.iris import through_iris_
from holoserve.optics.propagation import propagate
from holoserve.pipeline.renderer import Renderer
from holoserve.protocol.errors import HoloserveError

TOLERANCE_DB = 0.5
FLAWLESS_DB = 50.0  # beyond 8-bit levels on a lit panel. Differences above it mean nothing
EDGE = 4  # pixels
TILE = 256


def photo_like_field(shape: tuple[int, ...]) -> Tensor:
    """(C, H, W): patches, edges and grain, out of focus, with a peak near 1."""
    random = torch.Generator().manual_seed(0)
    patches = torch.rand((shape[0], TILE // 16, TILE // 16), generator=random)
    amplitude = torch.kron(patches, torch.ones(16, 16)) * (0.6 + 0.2 * torch.rand((TILE, TILE), generator=random))
    tile = propagate(amplitude, Beam(520, 8.0, 0.9), -5.0)
    return tile.tile(math.ceil(shape[1] / TILE), math.ceil(shape[2] / TILE))[:, : shape[1], : shape[2]].contiguous()


def _probes(shape: tuple[int, int, int]) -> dict[str, Tensor]:
    point = torch.zeros(shape, dtype=torch.complex64)
    point[:, shape[1] // 3, shape[2] // 4] = 1
    return {"a photo-like field": photo_like_field(shape), "black": point * 0, "a single point": point}


def _levels(renderer: Renderer, field: Tensor) -> tuple[Tensor, float]:
    frame = renderer.check("field", field)
    cycle = torch.empty(renderer.cycle_shape(frame), dtype=renderer.rig.level_dtype, device=renderer.backend.device)
    full_scale = renderer.render(frame, cycle).full_scale or 1.0
    return cycle[-1].cpu(), full_scale


def _psnr_db(levels: Tensor, wanted: Sequence[Tensor], reference: Renderer) -> float:
    """With no fitted gain, so that the brightness must be right too."""
    errors = []
    for laser, (correction, beam) in enumerate(zip(reference.corrections, reference.rig.beams, strict=True)):
        light = correction.light(levels[laser].numpy())
        if supports := reference.encoder.supports:
            error = supports[laser].from_panel_(light).abs() / supports[laser].full_amplitude - wanted[laser].abs()
        else:
            light *= phasors((light.conj() * wanted[laser]).sum().angle())
            error = through_iris_(light.sub_(wanted[laser]), beam.iris or 1)[EDGE:-EDGE, EDGE:-EDGE]
        errors.append(error.flatten())
    return min(FLAWLESS_DB, float(metrics.psnr(torch.cat(errors), torch.zeros(()))))


def prove(renderer: Renderer, reference: Renderer) -> dict[str, float]:
    """Raise unless each probe reconstructs about as well as by `reference`. Return how far behind each was, in dB."""
    behind_db = {}
    for name, field in _probes(reference.field_shape).items():
        expected, full_scale = _levels(reference, field)
        wanted = field / full_scale
        target = reference.encoder.from_field(wanted, wanted) if reference.encoder.supports else list(wanted)
        ours, theirs = (_psnr_db(one, target, reference) for one in (_levels(renderer, field)[0], expected))
        behind_db[name] = theirs - ours
        if not ours >= theirs - TOLERANCE_DB:
            raise HoloserveError(
                "no_backend",
                f"The {renderer.backend.name} backend makes wrong light: {name} reconstructs at {ours:.1f} dB, against "
                f"{theirs:.1f} dB on the CPU. Update the driver, or use another --backend.",
            )
    return behind_db
