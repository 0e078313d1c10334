"""Each fused kernel against its definition in torch. These run on the CPU, in CUDA's simulator and on a GPU."""

import math
from itertools import product

import numba
import numpy as np
import torch
from physics import field_of, level_distance, scene
from scipy.fft import next_fast_len

from holoserve.models.kernels.cpu.onnx import encode_with_onnx
from holoserve.models.kernels.definitions import MAP_ONE, Aim, torch_kernels
from holoserve.models.networks.onnx_model import choose_model, shipped_panel_model
from holoserve.models.networks.panel_network import PanelInputs
from holoserve.models.real_panel.carriers import REACH, TABLE_SIDE
from holoserve.models.spare_light import SpareCarrier
from holoserve.optics.beam import CPU, Beam, phasors
from holoserve.optics.crosstalk import Crosstalk, border_distances, shares_of
from holoserve.optics.far_field import Support, bench_support, paper_support
from holoserve.optics.levels import Output, Quantiser, stroke_table
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import ramps
from holoserve.optics.propagation import PropagationPlan, pad

GAIN = torch.tensor(1.2 * np.exp(0.4j), dtype=torch.complex64)
DEFINED = torch_kernels(CPU)
SIMULATED = bool(numba.config.ENABLE_CUDASIM)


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


def output(levels, quantiser):
    return Output(levels, quantiser.to(levels.device), torch.zeros((), dtype=torch.bool, device=levels.device))


def agree(fused, defined, device, shape, *inputs, start=None, strays=0.0, calibrated_only=False):
    """All but `strays` of the pixels are within a level, and few differ at all."""
    for quantiser in quantisers(shape)[calibrated_only:]:
        ours, theirs = (torch.full(shape, fill).byte() if start is None else start.clone() for fill in (0, 99))
        ours = output(ours.to(device), quantiser)
        fused(*(tensor.to(device, copy=True) for tensor in inputs), ours)
        defined(*(tensor.clone() for tensor in inputs), output(theirs, quantiser))
        distance = level_distance(ours.levels.cpu().numpy(), theirs.numpy())
        assert np.mean(distance > 1) <= strays and np.mean(distance > 0) < 0.05, np.bincount(distance.ravel())
        assert not ours.fault


def double_phase(kernels, shape):
    agree(
        kernels.near_field.double_phase, DEFINED.near_field.double_phase, kernels.device, shape, field_for(shape), GAIN
    )


def store_light(kernels, shape):
    def stored_by(far_field):
        return lambda light, down, across, out: far_field.store_light(light, SpareCarrier(down, across), out)

    carrier = torch.randn(sum(shape), dtype=torch.complex64, generator=torch.Generator().manual_seed(0)).split(shape)
    carrier[0][-4:] = 0
    agree(stored_by(kernels.far_field), stored_by(DEFINED.far_field), kernels.device, shape, field_for(shape), *carrier)


def store_radians(kernels, shape):
    agree(
        kernels.far_field.store_radians,
        DEFINED.far_field.store_radians,
        kernels.device,
        shape,
        900 * field_for(shape).real.double(),
    )
    agree(
        kernels.far_field.store_radians,
        DEFINED.far_field.store_radians,
        kernels.device,
        shape,
        900 * field_for(shape).real,
    )
    for dtype, odd in product((torch.float32, torch.float64), (-3e38, math.nan, -math.nan, math.inf, -math.inf)):
        radians = field_for(shape).real.to(kernels.device, dtype, copy=True).contiguous()
        radians[-2, -3] = odd
        np.testing.assert_allclose(kernels.checking.largest(radians), abs(odd), rtol=1e-6)


def flips(kernels, shape):
    for axes, dtype in product(((-1,), (-2,), (-2, -1)), (np.uint8, np.int16)):
        levels = np.random.default_rng(0).integers(0, 255, (2, 3, *shape), dtype)
        kernels.far_field.flip_(ours := torch.tensor(levels, device=kernels.device), axes)
        assert (ours.cpu().numpy() == np.flip(levels, axes)).all()


def planes_in_and_out(kernels, shape):
    ours, theirs = (
        torch.zeros((2, shape[0] + 3, shape[1] + 1), dtype=torch.float16, device=on) for on in (kernels.device, CPU)
    )
    kernels.near_field.load_planes(field_for(shape).to(kernels.device), GAIN.to(kernels.device), ours)
    DEFINED.near_field.load_planes(field_for(shape), GAIN, theirs)
    assert (ours.cpu() - theirs).abs().max() < 2e-3
    agree(kernels.near_field.store_planes, DEFINED.near_field.store_planes, kernels.device, shape, theirs + 0.01)


def network(kernels, shape):
    """Its definition is the ONNX graph in single precision, which pads to whole blocks of 4."""
    shape, model = (shape[0] // 4 * 4, shape[1] // 4 * 4), choose_model(0.7, [])
    fused, runtime = kernels.near_field.network(model, shape)
    assert runtime == kernels.runtime
    agree(
        fused,
        lambda *given: encode_with_onnx(model, *given),
        kernels.device,
        shape,
        field_for(shape),
        GAIN,
        strays=1e-4,
        calibrated_only=SIMULATED,  # it is slow there, and stores its levels as the other kernels do
    )


def refinement(kernels, shape):
    start = torch.empty(shape, dtype=torch.uint8)
    DEFINED.near_field.double_phase(field_for(shape), GAIN, output(start, Quantiser.ideal()))
    refiners = kernels.near_field.refiner(shape, 0.6, 3), DEFINED.near_field.refiner(shape, 0.6, 3)
    agree(*refiners, kernels.device, shape, field_for(shape), GAIN, start=start, strays=1e-4)


def exposure(kernels, shape):
    field = field_for(shape)[None]
    peaks = kernels.checking.row_peaks(field.to(kernels.device))
    assert torch.allclose(peaks.cpu(), field.abs().amax(2))
    even, speck = torch.ones_like(field[:, 0]), field[:, -4] * (field[:, -4].abs() > 2)
    for samples in (field[:, 0] * 0, even, speck, field[:, shape[0] // 2], 9 * field[:, -20:].flatten(1)):
        for scale in (1e-14, 1, 1e14):
            inputs = samples * scale, peaks.cpu() * scale
            ours = kernels.near_field.auto_full_scale(*(part.to(kernels.device) for part in inputs), field.numel())
            assert torch.allclose(
                ours.cpu(), DEFINED.near_field.auto_full_scale(*inputs, field.numel()), rtol=1e-4, atol=0
            )


def propagation(kernels, shape):
    field = field_for(shape)
    grids = (shape[0] + 9, shape[1] + 7), tuple(next_fast_len(length + 30) for length in shape)
    for grid in grids[: 1 if SIMULATED else 2]:
        for beam in (Beam(520, 4, 0.6), Beam(638, 8, offset_px=(2.5, -1))):
            for source, distance_mm in product((field, field.abs(), pad(field, grid)), (0, -0.3, 4, 900)):
                for size in (shape, grid):
                    plan, (ours, theirs) = PropagationPlan(grid, shape, beam, distance_mm), torch.full((2, *size), 9j)
                    ours = ours.to(kernels.device)
                    kernels.preparing.propagate_into(source.to(kernels.device, copy=True), plan, ours)
                    DEFINED.preparing.propagate_into(source.clone(), plan, theirs)
                    assert (ours.cpu() - theirs).abs().max() < 1e-5


def layers(kernels, shape):
    """From darkness and from other light; with no gap, and with more than one pass's worth."""
    random, amplitude = np.random.default_rng(0), field_for(shape).abs()
    grid = shape[0] + 5, shape[1] + 9
    index = (torch.arange(shape[1]) * (7 / shape[1]) + (torch.arange(shape[0])[:, None] % 23 == 0)).floor()
    for behind, first, reaches in ((grid, 0, (3, 24, 1, 23, 22, 20, 9)), (field_for(grid), 2, (5, 2)), (grid, 0, ())):
        reaches = reaches[:2] if SIMULATED else reaches
        gaps = [(random.normal(size=(reach + 1, 2)) @ [1, 1j] / (2 * reach**0.5 + 1)).astype("F") for reach in reaches]
        given = [one.to(kernels.device) if torch.is_tensor(one) else one for one in (behind, amplitude, index)]
        theirs = DEFINED.preparing.through_layers(behind, amplitude, index, first, gaps)
        assert (kernels.preparing.through_layers(*given, first, gaps).cpu() - theirs).abs().max() < 1e-4


def depths(kernels, shape):
    random, device = np.random.default_rng(0), kernels.device
    depth_mm = torch.from_numpy(random.normal(5, 9, shape).round(random.integers(1, 3)).astype(np.float32))
    depth_mm[2:5] = depth_mm[0]
    depth_mm[6, :7] = torch.tensor([3e38, -3e38, 9999, math.inf, -0.0, -math.inf, 1e-40])
    depth_mm[7], depth_mm[8, :3], depth_mm[9, -1], depth_mm[10, 2:-2], depth_mm[11:, 5] = [math.nan] * 5
    for channels, dtype, white in (((), "u1", 255), ((3,), "u2", 65535), ((4,), "u1", 255), ((3,), "f4", 1)):
        picture = torch.from_numpy((random.choice([0, 0, 0.01, 0.7], (*shape, *channels)) * white).astype(dtype))
        ours = kernels.preparing.depth_counts(depth_mm.to(device), picture.to(device), white)
        assert torch.equal(ours.cpu(), DEFINED.preparing.depth_counts(depth_mm, picture, white))
    for depth, has_holes in ((depth_mm, True), (depth_mm.nan_to_num(), False)):
        borders_mm = torch.tensor([-3, 4.2, 5, 11])
        ours = kernels.preparing.layer_index(depth.to(device), borders_mm.to(device), has_holes)
        assert torch.equal(ours.cpu(), DEFINED.preparing.layer_index(depth, borders_mm, has_holes))


def linear_light(kernels, shape):
    for dtype, channels, lasers in product((np.uint8, np.uint16), ((), (1,), (3,), (4,)), (1, 3)):
        picture = torch.from_numpy(
            np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (*shape, *channels), dtype)
        )
        ours, theirs = (
            kernels.preparing.linear_light(picture.to(kernels.device), lasers),
            DEFINED.preparing.linear_light(picture, lasers),
        )
        assert ours.shape == theirs.shape and torch.allclose(ours.cpu(), theirs, atol=1e-6)


def masking(kernels, shape):
    for support in (paper_support(shape), bench_support(shape, 0.8), Support(shape, (5, 6), 2, 3)):
        masker, mask = kernels.far_field.masker(support), torch.exp(9j * torch.rand(support.shape))
        for far in (torch.rand(support.shape), torch.randn(support.shape, dtype=torch.complex64)):
            inputs = far, mask, torch.tensor(1.3)
            ours = masker(*(part.to(kernels.device) for part in inputs))
            assert torch.allclose(ours.cpu(), DEFINED.far_field.masker(support)(*inputs), atol=1e-4)


def real_panels(shape):
    """Steered and not. Their crosstalk is lopsided and differs between the axes, so that no mirror image will do."""
    edges = (torch.special.ndtr((border_distances() + lean) / rms) for lean, rms in ((0.12, 0.27), (-0.08, 0.5)))
    crosstalk, response = Crosstalk(*map(shares_of, edges)), torch.linspace(0, 2.3 * math.pi, 256)
    return [PanelModel(shape, Beam(520, 8, 0.5, steering), response, crosstalk) for steering in ((0, 0), (0.13, -0.21))]


def drive_for(panel):
    return panel.half_stroke * (2 * torch.rand(panel.shape, generator=torch.Generator().manual_seed(0)) - 1)


def aims(shape):
    """With one row of maps for all, and then steered with maps for each pixel."""
    for panel, rows in zip(real_panels(shape), (1, shape[0]), strict=True):
        maps = np.random.default_rng(0).normal([[[1]], [[0]], [[0]], [[0]]], 0.15, (4, rows, shape[1]))
        yield Aim(torch.from_numpy(maps * MAP_ONE).short(), *map(phasors, ramps(shape, panel.beam.steering)))


def on_device(kernels, field, aim, table):
    device = kernels.device
    return field.to(device), GAIN.to(device), Aim(*(part.to(device) for part in aim)), table.to(device)


def real_warp(kernels, shape):
    field, slopes = field_for(shape), torch.randn((*shape, 2), generator=torch.Generator().manual_seed(0))
    for px_a_radian in (0.4, -9):
        ours = kernels.real_panel.warped(field.to(kernels.device), slopes.to(kernels.device), px_a_radian)
        assert (ours.cpu() - DEFINED.real_panel.warped(field, slopes, px_a_radian)).abs().max() < 1e-3


def real_start(kernels, shape):
    """Each entry of this table is its own place, so it shows a value on a border that has gone to the other side."""
    field, table = field_for(shape), torch.arange(6.0 * TABLE_SIDE**2).view(2, 3, TABLE_SIDE, TABLE_SIDE)
    for aim in aims(shape):
        wanted, drive = kernels.real_panel.start(*on_device(kernels, field, aim, table))
        defined, places = DEFINED.real_panel.start(field, GAIN, aim, table)
        assert (wanted.cpu() - defined).abs().max() < 1e-5 and defined.abs().max() > REACH
        apart = (drive.cpu() - places).abs()
        assert ((apart <= 1) | (apart == TABLE_SIDE)).all() and apart.count_nonzero() <= 1 + 1e-3 * apart.numel()
    assert torch.equal(field, field_for(shape))


def real_double_phase(kernels, shape):
    field, random = field_for(shape), np.random.default_rng(0)
    for aim, dtype, cell in zip(aims(shape), (np.uint8, np.int16), ((3, 2), (1, 1)), strict=True):
        table = torch.from_numpy(random.integers(0, np.iinfo(dtype).max, (*cell, TABLE_SIDE, TABLE_SIDE), dtype))
        ours, theirs = table.new_zeros(shape).to(kernels.device), table.new_ones(shape)
        kernels.real_panel.double_phase(*on_device(kernels, field, aim, table), ours)
        DEFINED.real_panel.double_phase(field, GAIN, aim, table, theirs)
        assert (ours.cpu() != theirs).sum() <= 1 + 1e-3 * theirs.numel()
    assert torch.equal(field, field_for(shape))


def real_sampler(kernels, shape):
    for panel in real_panels(shape):
        ours = kernels.real_panel.sampler(panel)(drive_for(panel).to(kernels.device))
        assert (ours.cpu() - DEFINED.real_panel.sampler(panel)(drive_for(panel))).abs().max() < 1e-3


def real_network(kernels, shape):
    wanted, stages = field_for(shape), shipped_panel_model().stages
    for panel in real_panels(shape):
        arguments = stages, PanelInputs.of(panel, torch.tensor([[0.5, 0], [0, 0.5]]), 0.8), panel
        ours = kernels.real_panel.network(*arguments)(wanted.to(kernels.device), drive_for(panel).to(kernels.device))
        theirs = DEFINED.real_panel.network(*arguments)(wanted, drive_for(panel))
        assert (ours.cpu() - theirs).abs().max() < math.pi / 256, "half of a level"
        assert (theirs - drive_for(panel)).std() > 0.3


def real_store(kernels, shape):
    """Of 8 bits and of 10, with some of the drive beyond the stroke."""
    panel, device = real_panels(shape)[0], kernels.device
    drive, stroke = 1.1 * drive_for(panel), 2 * panel.half_stroke
    for response in (panel.response, stroke * torch.linspace(1, 0, 1024)):
        table, fault = stroke_table(response, stroke), torch.zeros((), dtype=torch.bool, device=device)
        ours, theirs = table.new_zeros(shape).to(device), table.new_ones(shape)
        kernels.real_panel.store(drive.to(device), table.to(device), stroke / 2, ours, fault)
        DEFINED.real_panel.store(drive, table, stroke / 2, theirs, torch.tensor(False))
        distance = (ours.cpu().int() - theirs).abs()
        assert distance.max() <= 1 and distance.sum() <= 1 + 1e-3 * distance.numel() and not fault
    if kernels.runtime != "numba":  # on the CPU no stage works in half precision, so none can overflow
        drive[-2, -3] = -math.inf
        kernels.real_panel.store(drive.to(device), table.to(device), stroke / 2, ours, fault)
        assert fault


REAL_PANEL_CHECKS = [real_warp, real_start, real_double_phase, real_sampler, real_network, real_store]
CHECKS = [
    double_phase,
    store_light,
    store_radians,
    flips,
    planes_in_and_out,
    network,
    refinement,
    exposure,
    propagation,
    layers,
    depths,
    linear_light,
    masking,
    *REAL_PANEL_CHECKS,
]
