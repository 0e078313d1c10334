"""Each fused kernel against its definition in torch. These run on the CPU, in CUDA's simulator and on a GPU."""

import math
from itertools import product

import numpy as np
import torch
from physics import field_of, level_distance, scene

from holoserve.models.networks.onnx_model import choose_model
from holoserve.models.passes.cpu_onnx import encode_with_onnx
from holoserve.models.passes.definitions import Passes
from holoserve.optics.beam import CPU, Beam
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import Support, bench_support, paper_support
from holoserve.optics.levels import Quantiser
from holoserve.optics.propagation import Trip, pad

GAIN = torch.tensor(1.2 * np.exp(0.4j), dtype=torch.complex64)
DEFINED = Passes(CPU)


def field_for(shape):
    """Lit, black and saturated parts."""
    field = torch.from_numpy(field_of(scene(*shape))[1].copy())
    field[: shape[0] // 4, : shape[1] // 3] = 0
    field[-6:-3, 5:9] = 3j
    return field


def quantisers(shape):
    table = torch.arange(4096).mul(255 / 4095).round().byte().flip(0)
    wavefront = torch.from_numpy(np.random.default_rng(0).integers(-(2**15), 2**15, shape, np.int16))
    return [Quantiser.ideal(), Quantiser(table, wavefront)]


def agree(fused, defined, device, shape, *inputs, start=None, strays=0.0):
    """All but `strays` of the pixels are within a level, and few differ at all."""
    for quantiser in quantisers(shape):
        ours, theirs = (torch.full(shape, fill).byte() if start is None else start.clone() for fill in (0, 99))
        ours = ours.to(device)
        fused(*(tensor.to(device, copy=True) for tensor in inputs), quantiser.to(device), ours)
        defined(*(tensor.clone() for tensor in inputs), quantiser, theirs)
        distance = level_distance(ours.cpu().numpy(), theirs.numpy())
        assert np.mean(distance > 1) <= strays and np.mean(distance > 0) < 0.05, np.bincount(distance.ravel())


def double_phase(passes, shape):
    agree(passes.double_phase, DEFINED.double_phase, passes.device, shape, field_for(shape), GAIN)


def store_light(passes, shape):
    carrier = torch.randn((2, shape[1]), dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    agree(passes.store_light, DEFINED.store_light, passes.device, shape, field_for(shape), carrier)


def store_radians(passes, shape):
    agree(passes.store_radians, DEFINED.store_radians, passes.device, shape, 900 * field_for(shape).real.double())
    agree(passes.store_radians, DEFINED.store_radians, passes.device, shape, 900 * field_for(shape).real)
    for dtype, odd in product((torch.float32, torch.float64), (-3e38, math.nan, -math.nan, math.inf, -math.inf)):
        radians = field_for(shape).real.to(passes.device, dtype, copy=True).contiguous()
        radians[-2, -3] = odd
        assert passes.all_finite(radians) == math.isfinite(odd)


def planes_in_and_out(passes, shape):
    ours, theirs = (
        torch.zeros((2, shape[0] + 3, shape[1] + 1), dtype=torch.float16, device=on) for on in (passes.device, CPU)
    )
    passes.load_planes(field_for(shape).to(passes.device), GAIN.to(passes.device), ours)
    DEFINED.load_planes(field_for(shape), GAIN, theirs)
    assert (ours.cpu() - theirs).abs().max() < 2e-3
    agree(passes.store_planes, DEFINED.store_planes, passes.device, shape, theirs + 0.01)


def network(passes, shape):
    """Its definition is the ONNX graph in single precision, which pads to whole blocks of 4."""
    shape, model = (shape[0] // 4 * 4, shape[1] // 4 * 4), choose_model(0.7, [])
    fused, runtime = passes.network(model, shape)
    assert runtime == passes.runtime
    agree(
        fused, lambda *given: encode_with_onnx(model, *given), passes.device, shape, field_for(shape), GAIN, strays=1e-4
    )


def refinement(passes, shape):
    start = torch.empty(shape, dtype=torch.uint8)
    DEFINED.double_phase(field_for(shape), GAIN, Quantiser.ideal(), start)
    refiners = passes.refiner(shape, 0.6, 3), DEFINED.refiner(shape, 0.6, 3)
    agree(*refiners, passes.device, shape, field_for(shape), GAIN, start=start, strays=1e-4)


def exposure(passes, shape):
    field = field_for(shape)[None]
    peaks = passes.row_peaks(field.to(passes.device))
    assert torch.allclose(peaks.cpu(), field.abs().amax(2))
    even, speck = torch.ones_like(field[:, 0]), field[:, -4] * (field[:, -4].abs() > 2)
    for samples in (field[:, 0] * 0, even, speck, field[:, shape[0] // 2], 9 * field[:, -20:].flatten(1)):
        for scale in (1e-14, 1, 1e14):
            inputs = samples * scale, peaks.cpu() * scale
            ours = passes.auto_full_scale(*(part.to(passes.device) for part in inputs), field.numel())
            assert torch.allclose(ours.cpu(), DEFINED.auto_full_scale(*inputs, field.numel()), rtol=1e-4, atol=0)


def carrying(passes, shape):
    field = field_for(shape)
    for grid in ((shape[0] + 9, shape[1] + 7), (shape[0] + 30, shape[1] + 40)):
        for beam in (Beam(520, 4, 0.6), Beam(638, 8, offset_px=(2.5, -1))):
            for source, distance_mm in product((field, field.abs(), pad(field, grid)), (0, -0.3, 900)):
                for size in (shape, grid):
                    trip, (ours, theirs) = Trip(grid, shape, beam, distance_mm), torch.full((2, *size), 9j)
                    ours = ours.to(passes.device)
                    passes.carry(source.to(passes.device, copy=True), trip, ours)
                    DEFINED.carry(source.clone(), trip, theirs)
                    assert (ours.cpu() - theirs).abs().max() < 1e-5


def covering(passes, shape):
    theirs, inputs = field_for((shape[0] + 3, shape[1] + 5)), (torch.rand(shape), torch.randint(4, shape).float())
    ours = theirs.to(passes.device, copy=True)
    passes.cover_(ours, *(part.to(passes.device) for part in inputs), 2)
    DEFINED.cover_(theirs, *inputs, 2)
    assert torch.equal(ours.cpu(), theirs)


def linear_light(passes, shape):
    for dtype, channels, lasers in product((np.uint8, np.uint16), ((), (1,), (3,), (4,)), (1, 3)):
        picture = torch.from_numpy(
            np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*shape, *channels), dtype)
        )
        ours, theirs = passes.linear_light(picture.to(passes.device), lasers), DEFINED.linear_light(picture, lasers)
        assert ours.shape == theirs.shape and torch.allclose(ours.cpu(), theirs, atol=1e-6)


def emphasis(passes, shape):
    slices = torch.from_numpy(np.random.default_rng(0).integers(0, 4096, shape, np.int16))
    for crosstalk in (Crosstalk(0.4, 0.55, 8.0), Crosstalk(0.5, 0, 6.0)):
        table = torch.linspace(0, 255, int(crosstalk.stroke_rad * 4096 / math.tau)).round().byte()
        ours, theirs = torch.zeros(shape, device=passes.device).byte(), torch.ones(shape).byte()
        passes.store_emphasised(slices.to(passes.device), crosstalk, table.to(passes.device), ours)
        DEFINED.store_emphasised(slices, crosstalk, table, theirs)
        distance = (ours.cpu().int() - theirs).abs()
        assert distance.max() <= 1 and distance.float().mean() < 0.01


def masking(passes, shape):
    for support in (paper_support(shape), bench_support(shape, 0.8), Support(shape, (5, 6), 2, 3)):
        masker, mask = passes.masker(support), torch.exp(9j * torch.rand(support.shape))
        for far in (torch.rand(support.shape), torch.randn(support.shape, dtype=torch.complex64)):
            inputs = far, mask, torch.tensor(1.3)
            ours = masker(*(part.to(passes.device) for part in inputs))
            assert torch.allclose(ours.cpu(), DEFINED.masker(support)(*inputs), atol=1e-4)


CHECKS = [
    double_phase,
    store_light,
    store_radians,
    planes_in_and_out,
    network,
    refinement,
    exposure,
    carrying,
    covering,
    linear_light,
    emphasis,
    masking,
]
