"""The fused kernels."""

import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numba
import pytest
import torch
from helpers import eventually
from kernel_checks import CHECKS, GAIN, field_for, network

from holoserve.models.networks.onnx_model import choose_model
from holoserve.models.passes import cpu_network, cpu_onnx, parallel
from holoserve.models.passes.cpu import CpuPasses
from holoserve.optics.beam import CPU
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import paper_support
from holoserve.optics.levels import Quantiser

each_check = pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)


@each_check
@pytest.mark.parametrize("shape", [(21, 17), (301, 803)])
def test_on_the_cpu(check, shape):
    check(CpuPasses(CPU), shape)


def test_tiles_leave_no_seam_on_many_cores(monkeypatch):
    monkeypatch.setattr(cpu_network, "WORKERS", 7)
    network(CpuPasses(CPU), (404, 420))
    monkeypatch.setattr(cpu_onnx, "TILE", (50, 70))
    network(CpuPasses(CPU), (120, 160))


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
    from holoserve.models.passes.cuda import CudaPasses

    check(CudaPasses(torch.device("cuda")), shape)


def test_in_cudas_simulator():
    """It is chosen when numba is imported, so it needs a process of its own. The network spans four tiles."""
    pytest.importorskip("numba_cuda")
    program = (
        "from kernel_checks import CHECKS, CPU, network; from holoserve.models.passes.cuda import CudaPasses\n"
        "for check in CHECKS: check(CudaPasses(CPU), (37, 69) if check is network else (21, 17))"
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", program], env=environment, cwd=Path(__file__).parent, check=True)


@pytest.mark.parametrize("capability", [(7, 5), (12, 0)])
def test_the_cuda_kernels_compile_to_single_precision_in_registers(capability, monkeypatch):
    """With NVIDIA's real compiler. It only needs to be told which card it is for."""
    pytest.importorskip("numba_cuda")
    from holoserve.models.passes import cuda_launch
    from holoserve.models.passes.cuda import CudaPasses

    compiled = {}

    def compile_only(kernel, blocks, threads, arguments):
        assert threads[0] * threads[1] <= 256  # such a block launches however many registers it takes
        signature = tuple(map(numba.typeof, arguments))
        if kernel not in compiled:
            compiled[kernel] = numba.cuda.compile_ptx(kernel.py_func, signature, cc=capability, fastmath=True)[0]

    monkeypatch.setattr(
        "numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=capability)
    )
    monkeypatch.setattr(cuda_launch, "SIMULATED", True)
    monkeypatch.setattr(cuda_launch, "_start", compile_only)
    shape, passes = (32, 32), CudaPasses(CPU)
    field, planes = field_for(shape), torch.zeros((2, *shape), dtype=torch.float16)
    ends = Quantiser.ideal(), torch.zeros(shape, dtype=torch.uint8)
    for encode in (passes.double_phase, passes.network(choose_model(0.7, []), shape)[0], passes.refiner(shape, 0.7, 1)):
        encode(field, GAIN, *ends)
    passes.store_light(field, field[:2], *ends)
    passes.load_planes(field, GAIN, planes)
    passes.store_planes(planes, *ends)
    passes.auto_full_scale(field, field.real, 99)
    passes.masker(paper_support((64, 64)))(field, field, torch.ones(()))
    passes.store_emphasised(ends[1].short(), Crosstalk(0.4, 0.4), ends[1][0], ends[1])
    assert len(compiled) == 12
    for kernel, ptx in compiled.items():
        assert ".f64" not in ptx and ".local" not in ptx, kernel
