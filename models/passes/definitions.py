"""Each pass in plain torch. These run on any device, and the fused kernels are tested against them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from holoserve.models.double_phase import double_phase_light
from holoserve.models.encoder import Realise
from holoserve.models.exposure import CLIPPED_SHARE, least_ceiling, saturated
from holoserve.models.networks.onnx_model import OnnxModel
from holoserve.models.networks.torch_graph import TorchGraph
from holoserve.models.refinement import refine_near_field
from holoserve.models.spare_light import add_rows_
from holoserve.optics.beam import Beam, Shape, phasors
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import fresh_field
from holoserve.optics.iris import passband
from holoserve.optics.layers import cover_
from holoserve.optics.levels import MID_STROKE, TABLE_SIZE, TURN, Quantiser
from holoserve.optics.pictures import linear_light
from holoserve.optics.propagation import Trip, carry, propagate

# Encodes one laser's (H, W) field, times a gain, into levels.
ChannelEncoder = Callable[[Tensor, Tensor, Quantiser, Tensor], None]
# For a far field, a mask and a gain, the panel's field. An RMS of 1 after the gain gives it a mean power of 1.
Masker = Callable[[Tensor, Tensor, Tensor], Tensor]
# Loads a model for one size of input. What it gives takes and returns (1, 2, H, W) halves.
NetworkLoader = Callable[[OnnxModel, Shape, torch.device], Callable[[Tensor], Tensor]]


def _planes(field: Tensor) -> Tensor:
    return torch.view_as_real(field).permute(2, 0, 1)


class Passes:
    """One encoder's passes. `fault` is set when light that isn't finite is stored, and stays so until cleared."""

    runtime = "torch"

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.fault = torch.zeros(1, dtype=torch.bool, device=device)

    def workspace(self, purpose: str, shape: tuple[int, ...]) -> Tensor:
        """A complex tensor that holds anything, and lasts until the next call for the same purpose."""
        return fresh_field(shape, self.device)

    def from_halves(self, halves: Tensor) -> Tensor:
        """The field whose Re and Im are their last axis. Any thread may call this."""
        return torch.view_as_complex(halves.float())

    def linear_light(self, picture: Tensor, lasers: int) -> Tensor:
        return linear_light(picture, lasers)

    def root_(self, light: Tensor) -> Tensor:
        return light.sqrt_()

    def propagate(self, field: Tensor, beam: Beam, distance_mm: float, out: Tensor) -> None:
        out.copy_(propagate(field, beam, distance_mm))

    def carry(self, field: Tensor, trip: Trip, out: Tensor) -> None:
        carry(field, trip, out)

    def cover_(self, field: Tensor, amplitude: Tensor, index: Tensor, layer: int) -> None:
        cover_(field, amplitude, index, layer)

    def all_finite(self, radians: Tensor) -> bool:
        return bool(torch.stack(radians.aminmax()).isfinite().all())

    def row_peaks(self, field: Tensor) -> Tensor:
        """The largest amplitude in each row of a (C, H, W) field: not finite if any value in that row isn't."""
        peaks: Tensor = torch.linalg.vector_norm(field, math.inf, -1)
        return peaks

    def auto_full_scale(self, samples: Tensor, peaks: Tensor, pixels: int) -> Tensor:
        """As bright as can be without visible clipping. Row peaks protect the specks that the samples miss."""
        amplitudes = samples.abs()
        budget = CLIPPED_SHARE * amplitudes.double().square().mean()
        return least_ceiling(amplitudes, budget * amplitudes.numel()).maximum(least_ceiling(peaks, budget * pixels))

    def store_radians(self, radians: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        levels.copy_(quantiser.levels((radians / math.tau).remainder_(1).mul_(TURN).int()))

    def store_light(self, light: Tensor, carrier: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        """Store the phase of (H, W) `light`, which is used up, plus the even and odd rows of `carrier`."""
        self._store(_planes(add_rows_(light, carrier)), quantiser, levels)

    def store_planes(self, planes: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        """Store the phase of a network's (2, H, W) Re and Im, less any padding."""
        self._store(planes[:, : levels.shape[0], : levels.shape[1]].float(), quantiser, levels)

    def store_emphasised(self, slices: Tensor, crosstalk: Crosstalk, table: Tensor, levels: Tensor) -> None:
        """Store the levels that crosstalk will blur into these slices of a turn. `table` spans the whole stroke."""
        driven = crosstalk.emphasised((slices + 0.5) * (math.tau / TABLE_SIZE))
        levels.copy_(table[driven.mul_(TABLE_SIZE / math.tau).int().clamp_(max=len(table) - 1)])

    def load_planes(self, field: Tensor, gain: Tensor, planes: Tensor) -> None:
        """Fill a network's (2, H, W) Re and Im, less any padding."""
        planes[:, : field.shape[0], : field.shape[1]] = _planes(saturated(field * gain))

    def double_phase(self, field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        self._store(_planes(double_phase_light(field * gain)), quantiser, levels)

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        """The fastest way to run this model without TensorRT, and its name."""
        return self.network_from(TorchGraph, model, panel), "torch"

    def network_from(self, load: NetworkLoader, model: OnnxModel, panel: Shape) -> ChannelEncoder:
        rows, columns = (model.padded(length) for length in panel)
        run = load(model, (rows, columns), self.device)
        planes = torch.zeros((1, 2, rows, columns), dtype=torch.float16, device=self.device)

        def encode(field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
            self.load_planes(field, gain / model.facts.gain, planes[0])
            self.store_planes(run(planes)[0], quantiser, levels)

        return encode

    def masker(self, support: Support) -> Masker:
        return lambda far, mask, gain: support.to_panel((mask * far).mul_(gain * support.full_amplitude))

    def refiner(self, panel: Shape, iris: float, steps: int, realise: Realise | None = None) -> ChannelEncoder:
        """Improves the levels that it is given, which are for an ideal panel, and calibrates them."""
        passed = passband(panel, iris, self.device)
        from_mid_stroke = -phasors(torch.arange(256, device=self.device) * (math.tau / 256))

        def refine(field: Tensor, gain: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
            light = from_mid_stroke.index_select(0, levels.flatten().int()).view(panel)
            light = refine_near_field(light, saturated(field * gain), passed, steps, realise)
            self.store_light(light, light.new_zeros((2, panel[1])), quantiser, levels)

        return refine

    def _store(self, planes: Tensor, quantiser: Quantiser, levels: Tensor) -> None:
        real, imaginary = planes
        self.fault |= ~(real.sum() + imaginary.sum()).isfinite()
        levels.copy_(quantiser.levels(imaginary.atan2(real).mul_(TURN / math.tau).add_(MID_STROKE).int()))
