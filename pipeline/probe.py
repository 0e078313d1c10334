"""The proof that a GPU backend makes the same light as the CPU, on every path that a frame can take.

Encoding and simulating are slow on the CPU. So each form of input is compared as the target that it becomes, and only
each different way of encoding a target is followed to its light.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from holoserve.optics import metrics
from holoserve.optics.beam import phasors
from holoserve.optics.iris import through_iris_
from holoserve.optics.levels import as_levels
from holoserve.optics.patterns import photo_like_field
from holoserve.pipeline.frames import Frame, Scene, Stream
from holoserve.pipeline.spot_probe import spots_fault
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

if TYPE_CHECKING:
    from holoserve.pipeline.pipeline import Pipeline

TOLERANCE_DB = 0.5
FLAWLESS_DB = 50.0  # beyond 8-bit levels on a lit panel. Differences above it mean nothing
ALIKE_DB = 45.0  # between two targets or two holograms. One pixel in twenty may round to the next of 256 levels
EXPOSURE_DB = 0.1  # between two full scales
EDGE = 4  # pixels


class WrongLight(Exception):
    """What a probe does on the backend, and doesn't on the CPU."""


@dataclass(frozen=True)
class Probe:
    name: str
    kind: Kind
    array: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    encoded: bool = True  # whether a scene is followed beyond its target

    def checked(self, pipeline: Pipeline) -> Frame:
        return pipeline.check(self.kind, self.array, **self.options)


def _fields(photo: Tensor) -> Iterator[Probe]:
    point = torch.zeros_like(photo)
    point[:, photo.shape[1] // 3, photo.shape[2] // 4] = 1
    yield Probe("a photo-like field", "field", photo)
    yield Probe("a black field", "field", torch.zeros_like(photo))
    yield Probe("a single point", "field", point)
    yield Probe("a stream of fields", "field", photo, {"full_scale": "smooth"})
    yield Probe("a field in half precision", "field", torch.view_as_real(photo).half(), encoded=False)
    yield Probe("a field in double precision", "field", photo.to(torch.complex128), encoded=False)


def _pictures(pipeline: Pipeline) -> Iterator[Probe]:
    rows, columns = panel = pipeline.rig.panel
    rgba = photo_like_field((4, *panel)).real.clamp(0, 1).permute(1, 2, 0)
    rgb, near = (255 * rgba[..., :3]).byte(), not pipeline.encoder.far_field
    in_focus = {"distance_mm": 0} if near else {}
    yield Probe("a picture", "image", rgb, in_focus | {"full_scale": 1})
    yield Probe("a dark picture", "image", rgb // 2, in_focus | {"full_scale": "auto"})
    yield Probe("a stream of pictures", "image", rgb, in_focus | {"full_scale": "smooth"})
    deep, tall = (65535 * rgba).to(torch.uint16), rgba[:, : columns // 8, 0].repeat(3, 1)
    yield Probe("a small 16-bit picture", "image", deep[: rows // 3, : columns // 2], {"bottom_up": True}, False)
    yield Probe("a tall grey picture of floats", "image", tall, encoded=False)
    yield Probe("a picture of doubles", "image", rgba[: rows // 4].double(), {"full_scale": "auto"}, False)
    if near:
        steps = (torch.arange(rows)[:, None] > rows // 3).int() + (torch.arange(columns) > columns // 2)
        yield Probe("a picture with depth", "image", rgb, {"depth_mm": steps - 1, "bottom_up": True})
        down = torch.linspace(0, 1, rows)[:, None]
        slopes = torch.where(rgb[..., 0] % 16 == 0, math.nan, 12 * down + 24 * (torch.arange(columns) > columns // 2))
        banded = rgb * ((7 * down) % 2 < 1)[..., None]  # black counts apart, and the widest gap takes an FFT
        yield Probe("slopes with holes and black bands", "image", banded, {"depth_mm": slopes}, False)
        if pipeline.rig.optics.eyepiece_mm:
            dioptres = steps * (1e3 / pipeline.rig.optics.eyepiece_mm**2)
            yield Probe("a depth in dioptres", "image", rgb, {"depth_dioptres": dioptres}, False)


def _holograms(pipeline: Pipeline) -> Iterator[Probe]:
    rig = pipeline.rig
    noise = torch.rand(rig.shape, generator=torch.Generator().manual_seed(0))
    levels = (noise * rig.level_count).to(torch.uint16 if rig.slm.bits else torch.uint8)
    yield Probe("a phase", "phase", 40 * noise - 20)
    yield Probe("an unsteered phase in double precision", "phase", 1e6 * noise.double(), {"steer": False})
    yield Probe("a frame of levels", "levels", levels)


def _faulty(pipeline: Pipeline) -> Iterator[Probe]:
    spoiled: list[tuple[Kind, Sequence[int], complex]] = [
        ("field", pipeline.field_shape, complex(0, math.nan)),
        ("image", (9, 16), math.nan),
        ("phase", pipeline.rig.shape, math.nan),
        ("phase", pipeline.rig.shape, -1e30),
    ]
    for kind, shape, value in spoiled:
        array = torch.zeros(shape, dtype=torch.tensor(value).dtype)
        array[..., -2, -3] = torch.tensor(value)
        yield Probe(f"the kind '{kind}' with a value of {value}", kind, array)


def _render(pipeline: Pipeline, frame: Frame) -> tuple[Tensor, float]:
    """As the second frame of a stream that has brightened, so that all of a "smooth" exposure's reading counts."""
    stream, device = Stream(), pipeline.backend.device
    with pipeline.backend.working():
        stream.exposure.follow(lambda before: before.new_tensor([0.1, 0.1, math.inf]), device)
        cycle = torch.empty(pipeline.cycle_shape(frame), dtype=pipeline.rig.level_dtype, device=device)
    full_scale = pipeline.render(frame, cycle, stream).full_scale
    return cycle.cpu(), full_scale or 1.0


def _target(pipeline: Pipeline, frame: Scene) -> list[Tensor]:
    with pipeline.backend.working():
        target, least = frame.target(pipeline.reception, Stream())
        return [part.cpu() for part in (*target, least + 1)]


def _compare_targets(ours: Sequence[Tensor], theirs: Sequence[Tensor]) -> None:
    for own, other in zip(ours, theirs, strict=True):
        error, size = (float(_energy(one)) for one in (own - other, other))
        if not error <= size * 10 ** (-ALIKE_DB / 10):
            raise WrongLight(f"is prepared with an error of {10 * math.log10(error / max(size, 1e-30)):.1f} dB")


def _energy(values: Tensor) -> Tensor:
    return torch.vdot(values.flatten(), values.flatten()).real


def _likeness_db(ours: Tensor, theirs: Tensor, response: Tensor) -> float:
    """Of the light that two planes of levels make, pixel by pixel."""
    differ, light = ours != theirs, phasors(response.nan_to_num())
    error = _energy(light[ours[differ].int()] - light[theirs[differ].int()]) / ours.numel()
    return float(-10 * error.log10())


def _psnr_db(levels: Tensor, wanted: Tensor, reference: Pipeline, laser: int, phase_is_free: bool) -> float:
    """Of one laser's (H, W) levels. No gain is fitted, so the brightness must be right too."""
    simulator = reference.simulator
    panel = simulator.panels[laser]
    light = panel.light_of(as_levels(levels.flip(simulator.flipped_axes)))
    if supports := simulator.supports:
        error = supports[laser].from_panel_(light).abs() / supports[laser].full_amplitude - wanted.abs()
    elif phase_is_free:
        error = (through_iris_(light, panel.beam.iris or 1).abs() - wanted.abs())[EDGE:-EDGE, EDGE:-EDGE]
    else:
        light *= phasors((light.conj() * wanted).sum().angle())
        error = through_iris_(light.sub_(wanted), panel.beam.iris or 1)[EDGE:-EDGE, EDGE:-EDGE]
    return min(FLAWLESS_DB, float(metrics.psnr(error, torch.zeros(()))))


def _compare(probe: Probe, pipeline: Pipeline, reference: Pipeline) -> None:
    frame, expected, target = probe.checked(pipeline), probe.checked(reference), None
    if isinstance(frame, Scene) and isinstance(expected, Scene):
        _compare_targets(_target(pipeline, frame), target := _target(reference, expected))
        if not probe.encoded:
            return
        if probe.options:  # it may have a graph to itself, which could be stuck on the frame that it was recorded with
            _render(pipeline, replace(probe, array=(probe.array / 2).to(probe.array.dtype)).checked(pipeline))
    (ours, own_scale), (theirs, full_scale) = _render(pipeline, frame), _render(reference, expected)
    if not abs(off_db := 20 * math.log10(full_scale / own_scale)) <= EXPOSURE_DB:
        raise WrongLight(f"has its brightness off by {off_db:+.2f} dB")
    for laser, response in enumerate(one.panel.response for one in reference.reception.lasers):
        for own, other in zip(ours[:, laser], theirs[:, laser], strict=True):
            if (likeness_db := _likeness_db(own, other, response)) >= ALIKE_DB:
                continue
            if target is None:
                raise WrongLight(f"matches the CPU's levels to only {likeness_db:.1f} dB")
            wanted = reference.encoder.flawless_light(target[:-1])[laser] / full_scale
            own_db, other_db = (_psnr_db(one, wanted, reference, laser, probe.kind == "image") for one in (own, other))
            if not own_db >= other_db - TOLERANCE_DB:
                raise WrongLight(f"reconstructs at {own_db:.1f} dB, against {other_db:.1f} dB on the CPU")


def prove(pipeline: Pipeline, reference: Pipeline) -> None:
    """Raise unless every kind of frame gives about the light that it does by `reference`, and bad ones are refused."""
    name = "black"
    try:
        if not torch.equal(pipeline.black.array.cpu(), reference.black.array):
            raise WrongLight("differs from the CPU's")
        for probes in (_fields(photo_like_field(reference.field_shape)), _pictures(reference), _holograms(reference)):
            for probe in probes:
                name = probe.name
                _compare(probe, pipeline, reference)
        name = "a frame of spots"
        if fault := spots_fault(pipeline, reference):
            raise WrongLight(fault)
        for probe in _faulty(reference):
            name = probe.name
            with suppress(HoloserveError):
                probe.checked(pipeline)
                raise WrongLight("is accepted")
    except (WrongLight, HoloserveError) as error:
        cause = error if isinstance(error, WrongLight) else f"fails ({error})"
        remedy = "Update the driver, or use another --backend."
        message = f"The {pipeline.backend.name} backend makes wrong light: {name} {cause}. {remedy}"
        raise HoloserveError("no_backend", message) from None
