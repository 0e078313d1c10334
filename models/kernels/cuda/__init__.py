"""The kernels in CUDA. numba-cuda compiles them on first use, with no C compiler or toolkit."""

from dataclasses import replace

import torch

from holoserve.models.kernels.cuda.far_field import CudaFarField
from holoserve.models.kernels.cuda.near_field import CudaNearField
from holoserve.models.kernels.cuda.preparing import CudaPreparing
from holoserve.models.kernels.cuda.real_panel import CudaRealPanel
from holoserve.models.kernels.definitions import Kernels, torch_kernels


def cuda_kernels(device: torch.device) -> Kernels:
    return replace(
        torch_kernels(device),
        runtime="numba-cuda",
        preparing=CudaPreparing(device),
        near_field=CudaNearField(device),
        far_field=CudaFarField(device),
        real_panel=CudaRealPanel(device),
    )
