"""The fused kernels."""

import os
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch
from helpers import eventually
from kernel_checks import (
    CHECKS,
    GAIN,
    aims,
    drive_for,
    field_for,
    layers,
    network,
    output,
    real_network,
    real_panels,
    real_sampler,
)
from physics import behind_iris, field_psnr

from holoserve.models.kernels.cpu import cpu_kernels, parallel
from holoserve.models.kernels.cpu.filtering import WIDTH
from holoserve.models.kernels.cpu.onnx import encode_with_onnx
from holoserve.models.networks.onnx_model import choose_model, shipped_panel_model
from holoserve.models.networks.panel_network import PanelInputs
from holoserve.optics.beam import CPU, Beam
from holoserve.optics.far_field import paper_support
from holoserve.optics.levels import Quantiser

each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@each_check
@pytest.mark.parametrize("shape", [(21, 17), (42, 26), (301, 803), (297, 780)])
def test_on_the_cpu(check, shape):
    check(cpu_kernels(CPU), shape)


@pytest.mark.parametrize("iris", np.arange(50, 101, 5) / 100)
def test_fixed_point_costs_the_network_no_light_even_for_harsh_fields(iris):
    shape, model, random = (96, 128), choose_model(iris, []), np.random.default_rng(0)
    noise, stripes = random.normal(size=(*shape, 2)) @ [1, 1j], np.resize([1.35, 1.35, -1.35], shape[1]) + 0j
    diffuse = behind_iris(noise[None], iris)[0]
    for field in (noise, 0.4 * diffuse, 3 * diffuse, np.tile(stripes, (shape[0], 1)), 0.03 * field_for(shape).numpy()):
        scores = []
        for encode in (cpu_kernels(CPU).near_field.network(model, shape)[0], partial(encode_with_onnx, model)):
            out = output(torch.zeros(shape, dtype=torch.uint8), Quantiser.ideal())
            encode(torch.from_numpy(field.astype(np.complex64)), torch.ones(()), out)
            scores.append(field_psnr(out.levels[None].numpy(), field[None], iris))
        assert abs(scores[0] - scores[1]) < 0.2  # rounding to levels scatters it both ways


def test_tiles_leave_no_seam_on_many_cores(monkeypatch):
    monkeypatch.setattr("holoserve.models.kernels.cpu.filtering.WORKERS", 7)
    network(cpu_kernels(CPU), (404, WIDTH + 16))
    layers(cpu_kernels(CPU), (30, WIDTH + 16))
    monkeypatch.setattr("holoserve.models.kernels.cpu.onnx.TILE", (50, 70))
    network(cpu_kernels(CPU), (120, 160))


@pytest.mark.parametrize("shape", [(5, WIDTH - 36), (19, WIDTH - 11), (150, 61)])
def test_a_real_panels_tiles_leave_no_seam(shape, monkeypatch):
    monkeypatch.setattr("holoserve.models.kernels.cpu.filtering.WORKERS", 4)
    real_sampler(cpu_kernels(CPU), shape)
    real_network(cpu_kernels(CPU), shape)


@pytest.mark.skipif(sys.platform != "linux" or parallel.WORKERS < 2, reason="needs Linux and two cores")
def test_helpers_keep_off_their_callers_core_and_end_with_it():
    seen, both = {}, threading.Barrier(2)

    def job(index):
        both.wait(20)
        seen[threading.current_thread()] = os.sched_getaffinity(0)

    caller = threading.Thread(target=lambda: [parallel.run_jobs(job, 2) for _ in range(12)])
    caller.start()
    caller.join()
    own = seen.pop(caller)
    assert own == os.sched_getaffinity(0) and min(map(len, seen.values())) == len(own) - 1
    eventually(lambda: not any(helper.is_alive() for helper in seen))


@pytest.mark.gpu
@each_check
@pytest.mark.parametrize("shape", [(21, 17), (301, 803), (1080, 1920)])
def test_on_a_gpu(check, shape):
    from holoserve.models.kernels.cuda import cuda_kernels

    check(cuda_kernels(torch.device("cuda")), shape)


def test_in_cudas_simulator():
    """It is chosen when numba is imported, so it needs a process of its own."""
    pytest.importorskip("numba_cuda")
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, Path(__file__).with_name("in_simulator.py")], env=environment, check=True)


@pytest.mark.parametrize("capability", [(7, 5), (12, 0)])
def test_the_cuda_kernels_compile_to_single_precision_in_registers(capability, monkeypatch):
    """With NVIDIA's real compiler. It only needs to be told which card it is for."""
    pytest.importorskip("numba_cuda")
    from holoserve.models.kernels.cuda import cuda_kernels, launch

    compiled = {}

    def compile_only(kernel, blocks, threads, arguments):
        assert threads[0] * threads[1] <= 256  # such a block launches however many registers it takes
        signature = tuple(map(numba.typeof, arguments))
        if kernel not in compiled:
            compiled[kernel] = numba.cuda.compile_ptx(kernel.py_func, signature, cc=capability, fastmath=True)[0]

    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=capability)
    )
    monkeypatch.setattr(launch, "SIMULATED", True)
    monkeypatch.setattr(launch, "_start", compile_only)
    shape, kernels = (32, 32), cuda_kernels(CPU)
    near, far, real = kernels.near_field, kernels.far_field, kernels.real_panel
    field, planes = field_for(shape), torch.zeros((2, *shape), dtype=torch.float16)
    out = output(torch.zeros(shape, dtype=torch.uint8), Quantiser.ideal())
    for encode in (near.double_phase, near.network(choose_model(0.7, []), shape)[0], near.refiner(shape, 0.7, 1)):
        encode(field, GAIN, out)
    far.store_light(field, (field[0], field[1]), out)
    near.load_planes(field, GAIN, planes)
    near.store_planes(planes, out)
    near.auto_full_scale(field, field.real, 99)
    far.masker(paper_support((64, 64)))(field, field, torch.ones(()))
    panel = real_panels(shape)[1]
    real.start(field, GAIN, next(aims(shape)), torch.zeros((2, 2, 9, 9)))
    real.network(shipped_panel_model().stages, PanelInputs.of(panel, torch.zeros((1, 2))), panel)(
        field, drive_for(panel)
    )
    real.store(drive_for(panel), out.levels[0], panel.half_stroke, out.levels, out.fault)
    kernels.preparing.propagate(field, Beam(520, 8, 0.7), 1, field)
    kernels.preparing.through_layers(shape, field.abs(), field.abs(), 0, [np.ones(3, np.complex64)])
    kernels.preparing.depth_counts(field.abs(), out.levels, 255)
    assert len(compiled) == 19
    for kernel, ptx in compiled.items():
        assert ".f64" not in ptx and ".local" not in ptx, kernel


def test_a_cuda_kernel_is_compiled_again_if_its_cache_is_damaged_or_stale(tmp_path, monkeypatch):
    """With NVIDIA's real compiler and numba-cuda's real cache. Only loading onto a card is left out."""
    pytest.importorskip("numba_cuda")
    from holoserve.models.kernels.cuda.launch import cuda_kernel

    def from_cache():
        @cuda_kernel
        def doubled(values):
            values[0] *= 2

        doubled.compile((numba.float32[::1],))
        return bool(doubled.stats.cache_hits)

    card = SimpleNamespace(compute_capability=(7, 5))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: card)
    monkeypatch.setattr("numba.cuda.dispatcher._Kernel.bind", lambda kernel: None)
    monkeypatch.setattr("numba.cuda.cudadrv.devices.get_context", lambda: SimpleNamespace(device=card))
    monkeypatch.setattr("numba.cuda.codegen.JITCUDACodegen.magic_tuple", lambda codegen: card.compute_capability)
    monkeypatch.setattr("numba.cuda.core.config.CACHE_DIR", str(tmp_path))
    assert [from_cache(), from_cache()] == [False, True]
    (path,) = tmp_path.rglob("*.kernel")
    path.write_bytes(path.read_bytes().replace(b"fmul", b"fadd"))
    assert [from_cache(), from_cache()] == [False, True]
    monkeypatch.setattr("holoserve.models.kernels.compiler._origin", lambda: b"other sources")
    assert [from_cache(), from_cache()] == [False, True]
