"""The passes on all of the CPU's cores."""

import math
import weakref
from collections import deque
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.encoder import Realise
from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.models.passes import cpu_fourier, cpu_kernels, pixels
from holoserve.models.passes.cpu_exposure import auto_full_scale
from holoserve.models.passes.cpu_network import encode_with_filters
from holoserve.models.passes.cpu_onnx import encode_with_onnx
from holoserve.models.passes.cpu_refinement import refined
from holoserve.models.passes.cpu_rows import as_calibration
from holoserve.models.passes.definitions import ChannelEncoder, Masker, Passes
from holoserve.models.passes.parallel import over_rows
from holoserve.models.passes.pixels import f32
from holoserve.optics.beam import Beam, Shape, frequencies
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import fresh_field
from holoserve.optics.iris import inside_iris
from holoserve.optics.levels import Floats, Quantiser
from holoserve.optics.pictures import linear_table
from holoserve.optics.propagation import Trip, padded_shape
from holoserve.protocol.errors import HoloserveError


def _dense(tensor: Tensor) -> NDArray[Any]:
    """Any other layout would be compiled for in the middle of a stream."""
    return tensor.contiguous().numpy()


def _checked_filters(model: OnnxModel) -> ChannelEncoder:
    """ONNX has no checksum, but these models hold their weights twice, and damage would set the two apart."""
    assert model.facts.filters
    fused, side = partial(encode_with_filters, model.facts.filters), model.padded(48)
    field = torch.randn((side, side), dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
    field, levels = field * torch.linspace(0, 0.6, side), torch.empty((2, side, side), dtype=torch.uint8)
    for encode, plane in zip((fused, partial(encode_with_onnx, model)), levels, strict=True):
        encode(field, torch.ones(()), Quantiser.ideal(), plane)
    if (levels[0] - levels[1] + 1 > 2).float().mean() > 0.01:  # bytes wrap, as phase does
        remedy = "Export or install it again. If you edited its graph, remove `filters` from its metadata."
        raise HoloserveError("bad_model", f"The model {model.name} is damaged: its weights disagree. {remedy}")
    return fused


class CpuPasses(Passes):
    runtime = "numba"

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._workspaces: dict[str, Tensor] = {}
        self._spare_frames: deque[Floats] = deque(maxlen=3)

    def workspace(self, purpose: str, shape: tuple[int, ...]) -> Tensor:
        """Fresh pages cost more than the arithmetic on them."""
        if len(self._workspaces.get(purpose, ())) < (size := math.prod(shape)):
            self._workspaces[purpose] = fresh_field((size,), self.device)
        return self._workspaces[purpose][:size].view(shape)

    def from_halves(self, halves: Tensor) -> Tensor:
        try:
            memory = self._spare_frames.pop()
        except IndexError:
            memory = np.empty(halves.numel(), np.float32)
        weakref.finalize(loan := memory.reshape(halves.shape), self._spare_frames.append, memory).atexit = False
        return torch.view_as_complex(torch.from_numpy(loan).copy_(halves))

    def linear_light(self, picture: Tensor, lasers: int) -> Tensor:
        if picture.is_floating_point():
            return super().linear_light(picture, lasers)
        codes = np.atleast_3d(picture.numpy())
        light = np.empty((min(codes.shape[2], lasers), *codes.shape[:2]), np.float32)
        table = linear_table(np.iinfo(codes.dtype).max, self.device).numpy()
        over_rows(cpu_kernels.linear_rows, light.shape, codes, table, light)
        return torch.from_numpy(light)

    def root_(self, light: Tensor) -> Tensor:
        """torch's own threads would go on spinning, on the cores that the next pass needs."""
        planes = light.numpy()
        over_rows(lambda first, last: np.sqrt(part := planes[:, first:last], out=part), planes.shape, cheap=True)
        return light

    def propagate(self, field: Tensor, beam: Beam, distance_mm: float, out: Tensor) -> None:
        shape = field.shape[0], field.shape[1]
        self.carry(field, Trip(padded_shape(shape, beam, distance_mm), shape, beam, distance_mm), out)

    def carry(self, field: Tensor, trip: Trip, out: Tensor) -> None:
        work = next((one for one in (field, out) if one.shape == trip.grid), None)
        work = self.workspace("spectrum", trip.grid) if work is None else work
        (turns, reach_px), shifts = trip.waves(self.device), [one.numpy() for one in trip.shifts(self.device)]
        waves, distance_px = (turns.numpy(), reach_px.numpy()), trip.beam.to_pixels(trip.distance_mm)
        cpu_fourier.carry(field.numpy(), work.numpy(), out.numpy(), waves, distance_px, shifts)

    def cover_(self, field: Tensor, amplitude: Tensor, index: Tensor, layer: int) -> None:
        over_rows(
            cpu_kernels.covered_rows, amplitude.shape, field.numpy(), _dense(amplitude), _dense(index), f32(layer)
        )

    def auto_full_scale(self, samples: Tensor, peaks: Tensor, pixels: int) -> Tensor:
        full_scale = auto_full_scale(_dense(samples).ravel(), _dense(peaks).ravel(), pixels)
        return torch.tensor(full_scale, dtype=torch.float64)

    def masker(self, support: Support) -> Masker:
        field = fresh_field(support.panel, self.device)

        def masked_field(far: Tensor, mask: Tensor, gain: Tensor) -> Tensor:
            cpu_fourier.mask_to_panel(support, _dense(far), _dense(mask), gain.item(), field.numpy())
            return field

        return masked_field

    def refiner(self, panel: Shape, iris: float, steps: int, realise: Realise | None = None) -> ChannelEncoder:
        if realise:
            return super().refiner(panel, iris, steps, realise)
        fy, fx = frequencies(panel)
        passing = inside_iris(fy[: panel[0] // 2 + 1], fx[:, : panel[1] // 2 + 1], iris).numpy()
        waves = np.zeros(passing.shape), passing - f32(1)  # those outside reach no distance at all

        def refine(field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
            state = self.workspace("refinement", (4, *panel)).numpy()
            light = torch.from_numpy(
                refined(levels.numpy(), field.numpy(), np.complex64(gain.item()), waves, steps, state)
            )
            self.store_light(light, light.new_zeros((2, panel[1])), quantiser, levels)

        return refine

    def all_finite(self, radians: Tensor) -> bool:
        bits = radians.numpy().view(f"u{radians.element_size()}").reshape(-1, radians.shape[-1])
        largest = np.empty(len(bits), bits.dtype)
        over_rows(cpu_kernels.magnitude_rows, bits.shape, bits, largest, cheap=True)
        return bool(np.isfinite(largest.view(radians.numpy().dtype)).all())

    def row_peaks(self, field: Tensor) -> Tensor:
        peaks = np.empty(field.shape[:2], np.uint32)
        over_rows(cpu_kernels.peak_rows, field.shape, field.numpy(), peaks, cheap=True)
        return torch.from_numpy(np.sqrt(peaks.view(np.float32)))

    def store_radians(self, radians: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        arguments = radians.numpy(), as_calibration(quantiser), levels.numpy()
        over_rows(cpu_kernels.radian_rows, levels.shape, *arguments, cheap=True)

    def store_light(self, light: Tensor, carrier: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        arguments = light.numpy(), carrier.numpy(), as_calibration(quantiser), levels.numpy()
        over_rows(cpu_kernels.light_rows, levels.shape, *arguments)

    def store_emphasised(self, slices: Tensor, crosstalk: Crosstalk, table: Tensor, levels: Tensor) -> None:
        arguments = slices.numpy(), pixels.emphasis_arguments(crosstalk), table.numpy(), levels.numpy()
        over_rows(cpu_kernels.emphasised_rows, levels.shape, *arguments)

    def double_phase(self, field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        arguments = field.numpy(), np.complex64(gain.item()), as_calibration(quantiser), levels.numpy()
        over_rows(cpu_kernels.double_phase_rows, levels.shape, *arguments)

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        if model.facts.filters:
            return _checked_filters(model), self.runtime
        return partial(encode_with_onnx, model), f"onnxruntime {model.provider}"
