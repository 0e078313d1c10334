"""Each operation beside the fastest fair form of its peers: in one process, on the same inputs, turn by turn."""

import contextlib
import importlib
import logging
import math
import os
import tempfile
import time
import warnings
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from slmsuite.hardware.slms.simulated import SimulatedSLM
from slmsuite.holography.algorithms import Hologram
from torch import Tensor
from torchoptics import Field
from torchoptics.propagation.angular_spectrum_method import apply_transfer_function

from holoserve.cli.benchmark.manual import Table, short
from holoserve.cli.benchmark.payloads import make_payload, on_panel, rig_of
from holoserve.cli.benchmark.processes import apart
from holoserve.cli.benchmark.timing import elapsed_ms
from holoserve.models.backends.backend import Backend
from holoserve.optics import metrics
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.far_field import paper_support
from holoserve.optics.fourier import fresh_field
from holoserve.optics.pictures import srgb_to_linear
from holoserve.optics.propagation import padded_shape
from holoserve.pipeline import Pipeline, Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

with contextlib.chdir(tempfile.gettempdir()):  # it leaves a log where it is imported
    odak_wave = importlib.import_module("odak.learn.wave")

SIZES = ((512, 512), (1920, 1080), (3840, 2160))
DISTANCE_MM, LAYERS, MOST_STEPS = 10, 8, 25
MOST_PIXELS = 3_000_000  # for the peers that take seconds at 1080p
GREEN = Beam(520, 8.0)

Calls = dict[str, Callable[[], Any]]
Races = Iterator[tuple[Calls, Calls]]  # ours, and the peers'


def _race(ours: Calls, theirs: Calls, seconds: float) -> dict[str, float]:
    """Median ms, after a turn to warm up. For a peer that takes seconds, that turn is the only one."""
    calls = ours | theirs
    times, deadline = {name: [elapsed_ms(call)] for name, call in calls.items()}, time.perf_counter() + seconds
    quick = [name for name in calls if name in ours or times[name][0] < 3e3]
    while quick and (len(times[quick[0]]) < 4 or time.perf_counter() < deadline):
        for name in quick:
            time.sleep(0.03)  # the last one's threads stop spinning
            if times[name][-1] < 100:
                calls[name]()  # so that it starts with warm caches and busy cores
            times[name].append(elapsed_ms(calls[name]))
    return {name: float(np.median(own[1:] or own)) for name, own in times.items()}


def _plain_levels(radians: Tensor) -> Tensor:
    return (radians * (128 / math.pi)).round_().int().byte()


def _plain_transfer(panel: Shape, beam: Beam, distance_mm: float, grid: Shape | None = None) -> Tensor:
    fy, fx = (torch.fft.fftfreq(side, dtype=torch.float64) for side in grid or padded_shape(panel, beam, distance_mm))
    turns = ((beam.wavelength_px**-2 - fy[:, None] ** 2 - fx**2).sqrt() - 1 / beam.wavelength_px) * beam.to_pixels(
        distance_mm
    )
    return torch.polar(torch.ones(()), (turns.frac() * math.tau).float())


def _plain_propagation(*layers: tuple[Tensor, Tensor]) -> Tensor:
    """Planes and their transfer functions, summed before the one inverse FFT."""
    spectra = (torch.fft.fft2(plane, transfer.shape).mul_(transfer) for plane, transfer in layers)
    total, (rows, columns) = next(spectra), layers[0][0].shape
    for spectrum in spectra:
        total += spectrum
    field: Tensor = torch.fft.ifft2(total)
    return field[:rows, :columns]


def _pipelines(rig: Rig) -> dict[str, Pipeline]:
    """By the endings of their rows' names."""
    with on_panel(rig, "calibrated") as calibrated:
        return {"": Pipeline(rig, "cpu"), ", ours calibrated": Pipeline(calibrated, "cpu")}


def _calls(name: str, pipelines: dict[str, Pipeline], kind: Kind, **frame: Any) -> Calls:
    return {name + ending: partial(pipeline.encode, kind, **frame) for ending, pipeline in pipelines.items()}


def _near_field(rig: Rig) -> Races:
    (field, *_), (scene, *_) = (make_payload(name, rig).frames for name in ("field", "rgb-d"))
    signs = 1.0 - 2 * ((torch.arange(rig.panel[0])[:, None] + torch.arange(rig.panel[1])) % 2)
    amplitudes, small = srgb_to_linear(torch.arange(256) / 255).sqrt(), math.prod(rig.panel) <= MOST_PIXELS
    pipelines = _pipelines(rig)

    def ours(name: str, kind: Kind, **frame: Any) -> Calls:
        return _calls(f"{name} to double phase, RGB", pipelines, kind, **frame)

    def double_phase(plane: Tensor) -> Tensor:
        amplitude = plane.abs()
        return _plain_levels(plane.angle().addcmul_(signs, amplitude.div_(amplitude.max()).acos_()))

    def planes() -> Iterator[tuple[Tensor, Beam]]:
        return zip(amplitudes[torch.from_numpy(scene["array"]).permute(2, 0, 1).int()], rig.beams, strict=True)

    def layered() -> None:
        index = ((torch.from_numpy(scene["depth_mm"]) - 5) * ((LAYERS - 1) / 10)).round_()
        masks = [index == layer for layer in range(LAYERS)]
        for plane, beam in planes():
            double_phase(_plain_propagation(*zip((plane * mask for mask in masks), stacks[beam], strict=True)))

    def odak() -> None:
        for plane, beam in planes():
            place = -DISTANCE_MM / 1e3, beam.pitch_um / 1e6, beam.wavelength_nm / 1e9
            _plain_levels(odak_wave.shift_w_double_phase(0 * plane, *place, kernel_length=0, amplitude=plane))

    yield (
        ours("Field", "field", **field),
        {"PyTorch": lambda: list(map(double_phase, torch.from_numpy(field["array"])))},
    )
    flat = {beam: _plain_transfer(rig.panel, beam, -DISTANCE_MM) for beam in rig.beams}
    plain = {"PyTorch": lambda: [double_phase(_plain_propagation((plane, flat[beam]))) for plane, beam in planes()]}
    yield ours("Picture", "image", array=scene["array"]), plain | ({"odak": odak} if small else {})
    if small:
        stacks = {
            beam: [
                _plain_transfer(rig.panel, beam, -mm, padded_shape(rig.panel, beam, 15))
                for mm in np.linspace(5, 15, LAYERS)
            ]
            for beam in rig.beams
        }
        yield ours("RGB-D", "image", **scene), {"PyTorch": layered}


def _propagation(rig: Rig) -> Races:
    field, (rows, columns) = torch.from_numpy(make_payload("field", rig).frames[0]["array"][0]), rig.panel
    transfer = _plain_transfer(rig.panel, GREEN, DISTANCE_MM)
    centred, down, across = torch.fft.fftshift(transfer), transfer.shape[0] - rows, transfer.shape[1] - columns

    def padded() -> Tensor:
        return torch.nn.functional.pad(field, (0, across, 0, down))

    def torchoptics() -> Tensor:
        theirs = Field(padded(), wavelength=520e-9, spacing=8e-6)
        return apply_transfer_function(centred, theirs, torch.zeros(2))[:rows, :columns]

    peers: Calls = {
        "PyTorch": partial(_plain_propagation, (field, transfer)),
        "torchoptics": torchoptics,
        "odak": lambda: odak_wave.custom(padded(), centred)[:rows, :columns],
    }
    kernels = Backend().kernels

    def ours() -> Tensor:
        kernels.preparing.propagate(field, GREEN, DISTANCE_MM, out := fresh_field(rig.panel, field.device))
        return out

    if others := [name for name, call in peers.items() if metrics.psnr(call(), ours()) < 35]:
        raise HoloserveError("failed", f"The race is not fair: {others[0]} gives other light.")
    yield {"Propagation, one laser": ours}, peers


def _phase(rig: Rig) -> Races:
    radians, slm = make_payload("phase", rig).frames[0]["array"][0], SimulatedSLM(rig.panel[::-1])
    slm._set_phase_hw = lambda display: None  # it is spared simulating the panel
    peers: Calls = {
        "PyTorch": partial(_plain_levels, torch.from_numpy(radians)),
        "slmsuite": partial(slm.set_phase, radians, settle=False),
    }
    yield _calls("Phase to levels, one laser", _pipelines(rig), "phase", array=radians), peers


def _far_field(rig: Rig) -> Races:
    support = paper_support(rig.panel)
    wanted = torch.from_numpy(make_payload("field", rig, (1, *support.shape)).frames[0]["array"][0]).abs().clamp(max=1)
    target, block = np.full(rig.panel, np.nan, np.float32), support.within(support.whole(rig.panel))  # NaN is free
    target[block], start = wanted, np.random.default_rng(0).uniform(-math.pi, math.pi, rig.panel).astype(np.float32)

    def psnr_db(radians: np.ndarray) -> float:
        far = support.from_panel_(torch.exp(1j * torch.from_numpy(radians).float())).abs()
        return float(metrics.psnr(metrics.fitted(far, wanted), wanted))

    def gerchberg_saxton(steps: int, enough_db: float | None = None) -> int:
        hologram = Hologram(target, phase=start.copy())
        hologram.optimize(
            "GS", steps, verbose=False, callback=enough_db and (lambda one: psnr_db(one.phase) >= enough_db)
        )
        return int(hologram.iter)

    for refine in (0, 2) if math.prod(rig.panel) <= MOST_PIXELS else ():
        pipelines = _pipelines(rig.merged(encoder={"name": "orap", "layout": "paper", "refine": refine}))
        ours = _calls(name := f"ORAP, refine {refine}", pipelines, "field", array=wanted + 0j)
        steps = gerchberg_saxton(MOST_STEPS, psnr_db(ours[name]()[0] * (math.tau / 256)))
        yield ours, {"slmsuite": partial(gerchberg_saxton, steps)}


def _table(sizes: list[tuple[int, int]], seconds: float) -> Table:
    warnings.simplefilter("ignore")  # slmsuite would like powers of 2
    logging.disable(logging.INFO)
    rows = defaultdict[tuple[str, str], dict[tuple[int, int], str]](dict)
    for size in sizes:
        for races, lasers in ((_near_field, 3), (_propagation, 1), (_phase, 1), (_far_field, 1)):
            for ours, theirs in races(rig_of(*size, lasers)):
                ms = _race(ours, theirs, seconds)
                for name, peer in ((name, peer) for name in ours for peer in theirs):
                    rows[name, peer][size] = f"{short(ms[name], ms[peer])} = **{ms[peer] / ms[name]:.1f}x**"
    yield "Our ms / theirs", "Peer", *(f"{width} x {height}" for width, height in sizes)
    yield from ((*names, *(cells.get(size, "") for size in sizes)) for names, cells in rows.items())


def peers(options: Namespace) -> Table:
    with mock.patch.dict(os.environ):
        os.environ.pop("OMP_WAIT_POLICY", None)  # the command's own setting would slow plain PyTorch
        yield from apart(_table, options.size or SIZES, options.seconds / 2)
