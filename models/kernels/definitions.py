"""Each stage's kernels in plain torch. These run on any device, and the fused ones are tested against them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from holoserve.models.double_phase import double_phase_light
from holoserve.models.exposure import CLIPPED_SHARE, least_ceiling, saturated
from holoserve.models.networks.onnx_model import Graph, OnnxModel
from holoserve.models.networks.panel_network import PanelInputs, PanelStage, stage_weights, unrolled
from holoserve.models.networks.torch_graph import TorchGraph
from holoserve.models.real_panel.carriers import look_up
from holoserve.models.refinement import refine_near_field
from holoserve.models.spare_light import SpareCarrier
from holoserve.optics.beam import Beam, Shape, phasors
from holoserve.optics.depth import depth_counts, layer_index
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import fresh_field
from holoserve.optics.iris import passband
from holoserve.optics.layers import Taps, through_layers
from holoserve.optics.levels import MID_STROKE, TURN, Output, driven_levels
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.pictures import linear_light
from holoserve.optics.propagation import PropagationPlan, padded_shape, propagate_into

# Encodes one laser's (H, W) field, times a gain.
ChannelEncoder = Callable[[Tensor, Tensor, Output], None]
# For a far field, a mask and a gain, the panel's field. An RMS of 1 after the gain gives it a mean power of 1.
Masker = Callable[[Tensor, Tensor, Tensor], Tensor]
# Loads a model for one size of input. What it gives takes and returns halves.
NetworkLoader = Callable[[Graph, Shape, torch.device], Callable[..., Tensor]]
# For the (H, W) modulation that is wanted and the drive of double phase, which is used up, a better drive.
Stages = Callable[[Tensor, Tensor], Tensor]

MAP_ONE = 2**12


class Aim(NamedTuple):
    """From a field to the modulation that gives it on a real panel."""

    maps: Tensor  # int16 (4, H or 1, W): Re and Im of a factor, and then of what is added, with MAP_ONE for 1
    down: Tensor  # the steered beam's phasor for each row
    across: Tensor  # and for each column


def _planes(field: Tensor) -> Tensor:
    return torch.view_as_real(field).permute(2, 0, 1)


def store_phase(planes: Tensor, out: Output) -> None:
    real, imaginary = planes
    out.fault.logical_or_(~(real.sum() + imaginary.sum()).isfinite())
    out.levels.copy_(out.quantiser.levels(imaginary.atan2(real).mul_(TURN / math.tau).add_(MID_STROKE).int()))


@dataclass
class Stage:
    device: torch.device


class Checking(Stage):
    """Taking a frame in. Any thread may call these."""

    def from_halves(self, halves: Tensor) -> Tensor:
        """The field whose Re and Im are their last axis."""
        return torch.view_as_complex(halves.float())

    def largest(self, radians: Tensor) -> float:
        """The greatest magnitude: not finite if any value isn't."""
        return float(torch.stack(radians.aminmax()).abs().max())

    def row_peaks(self, field: Tensor) -> Tensor:
        """The largest amplitude in each row of a (C, H, W) field: not finite if any value in that row isn't."""
        peaks: Tensor = torch.linalg.vector_norm(field, math.inf, -1)
        return peaks


class Preparing(Stage):
    """From a picture to the field on the panel."""

    def new_field(self, shape: tuple[int, ...]) -> Tensor:
        return fresh_field(shape, self.device)

    def linear_light(self, picture: Tensor, lasers: int) -> Tensor:
        return linear_light(picture, lasers)

    def root_(self, light: Tensor) -> Tensor:
        return light.sqrt_()

    def propagate(self, field: Tensor, beam: Beam, distance_mm: float, out: Tensor) -> None:
        shape = field.shape[0], field.shape[1]
        plan = PropagationPlan(padded_shape(shape, beam, distance_mm), shape, beam, distance_mm)
        self.propagate_into(field, plan, out)

    def propagate_into(self, field: Tensor, plan: PropagationPlan, out: Tensor) -> None:
        propagate_into(field, plan, out)

    def depth_counts(self, depth_mm: Tensor, picture: Tensor, white: float) -> Tensor:
        return depth_counts(depth_mm, picture, white)

    def layer_index(self, depth_mm: Tensor, borders_mm: Tensor, has_holes: bool) -> Tensor:
        return layer_index(depth_mm, borders_mm, has_holes)

    def through_layers(
        self, behind: Tensor | Shape, amplitude: Tensor, index: Tensor, layer: int, gaps: Sequence[Taps]
    ) -> Tensor:
        return through_layers(behind, amplitude, index, layer, gaps)


class NearField(Stage):
    """Exposing a field, and encoding it for an ideal panel behind an iris."""

    def auto_full_scale(self, samples: Tensor, peaks: Tensor, pixels: int) -> Tensor:
        """As bright as can be without visible clipping. Row peaks protect the specks that the samples miss."""
        amplitudes = samples.abs()
        budget = CLIPPED_SHARE * amplitudes.double().square().mean()
        return least_ceiling(amplitudes, budget * amplitudes.numel()).maximum(least_ceiling(peaks, budget * pixels))

    def double_phase(self, field: Tensor, gain: Tensor, out: Output) -> None:
        store_phase(_planes(double_phase_light(field * gain)), out)

    def load_planes(self, field: Tensor, gain: Tensor, planes: Tensor) -> None:
        """Fill a network's (2, H, W) Re and Im, less any padding."""
        planes[:, : field.shape[0], : field.shape[1]] = _planes(saturated(field * gain))

    def store_planes(self, planes: Tensor, out: Output) -> None:
        """Store the phase of a network's (2, H, W) Re and Im, less any padding."""
        store_phase(planes[:, : out.levels.shape[0], : out.levels.shape[1]].float(), out)

    def network(self, model: OnnxModel, panel: Shape) -> tuple[ChannelEncoder, str]:
        """The fastest way to run this model without TensorRT, and its name."""
        return self.network_from(TorchGraph, model, panel), "torch"

    def network_from(self, load: NetworkLoader, model: OnnxModel, panel: Shape) -> ChannelEncoder:
        rows, columns = (model.padded(length) for length in panel)
        run = load(model, (rows, columns), self.device)
        planes = torch.zeros((1, 2, rows, columns), dtype=torch.float16, device=self.device)

        def encode(field: Tensor, gain: Tensor, out: Output) -> None:
            self.load_planes(field, gain / model.facts.gain, planes[0])
            self.store_planes(run(planes)[0], out)

        return encode

    def refiner(self, panel: Shape, iris: float, steps: int) -> ChannelEncoder:
        """Improves the levels that its output holds, which are uncalibrated, and calibrates them."""
        passed = passband(panel, iris, self.device)
        from_mid_stroke = -phasors(torch.arange(256, device=self.device) * (math.tau / 256))

        def refine(field: Tensor, gain: Tensor, out: Output) -> None:
            light = from_mid_stroke.index_select(0, out.levels.flatten().int()).view(panel)
            store_phase(_planes(refine_near_field(light, saturated(field * gain), passed, steps)), out)

        return refine


class FarField(Stage):
    """Holograms with no iris: ORAP's, and phases that a client gives."""

    def masker(self, support: Support) -> Masker:
        return lambda far, mask, gain: support.to_panel((mask * far).mul_(gain * support.full_amplitude))

    def store_light(self, light: Tensor, carrier: SpareCarrier, out: Output) -> None:
        """Store the phase of (H, W) `light`, which is used up, plus the carrier."""
        store_phase(_planes(carrier.add_to_(light)), out)

    def store_radians(self, radians: Tensor, out: Output) -> None:
        out.levels.copy_(out.quantiser.levels((radians / math.tau).remainder_(1).mul_(TURN).int()))

    def flip_(self, levels: Tensor, axes: tuple[int, ...]) -> None:
        """Reverse these axes, of -2 and -1."""
        levels.copy_(levels.flip(axes))


class RealPanel(Stage):
    """Encoding through a panel's model. A drive is an (H, W) phase in radians from mid-stroke."""

    def warped(self, field: Tensor, slopes: Tensor, px_a_radian: float) -> Tensor:
        """Each pixel takes the field's value from further on by its (H, W, 2) slopes, across and down."""
        rows, columns = field.shape
        down, across = (torch.linspace(-1, 1, length, device=field.device) for length in field.shape)
        places = slopes * (2 * px_a_radian)
        places[..., 0].div_(columns - 1).add_(across)
        places[..., 1].div_(rows - 1).add_(down[:, None])
        return torch.complex(*functional.grid_sample(_planes(field)[None], places[None], "bicubic", "border", True)[0])

    def start(self, field: Tensor, gain: Tensor, aim: Aim, table: Tensor) -> tuple[Tensor, Tensor]:
        """The modulation that is wanted, and the entries of a carrier's table for it."""
        maps = aim.maps / MAP_ONE
        wanted = saturated(torch.addcmul(torch.complex(*maps[2:]), field * gain, torch.complex(*maps[:2])))
        return wanted, look_up(table, wanted * aim.down[:, None] * aim.across)

    def double_phase(self, field: Tensor, gain: Tensor, aim: Aim, table: Tensor, levels: Tensor) -> None:
        """The same for a table of levels."""
        levels.copy_(self.start(field, gain, aim, table)[1])

    def sampler(self, panel: PanelModel) -> Callable[[Tensor], Tensor]:
        """The panel's modulation for a drive."""
        return PanelModel(panel.shape, panel.beam, panel.response, panel.crosstalk).to(self.device).sampler()

    def network(self, stages: tuple[PanelStage, ...], inputs: PanelInputs, panel: PanelModel) -> Stages:
        weights, ramp = stage_weights(stages).to(self.device), panel.ramp().to(self.device)
        inputs = PanelInputs(*(one.to(self.device) for one in inputs))
        return lambda wanted, start: unrolled(weights, _planes(wanted)[None], start[None, None], ramp, inputs)[0, 0]

    def network_from(self, load: NetworkLoader, model: Graph, panel: PanelModel) -> Stages:
        """For a model whose inputs about the panel have been fixed."""
        run, ramp = load(model, panel.shape, self.device), panel.ramp().expand(1, 1, *panel.shape)
        ramp = ramp.to(self.device, torch.float16).contiguous()

        def stages(wanted: Tensor, start: Tensor) -> Tensor:
            field = _planes(wanted)[None].to(torch.float16, memory_format=torch.contiguous_format)
            return run(field, start[None, None].half(), ramp)[0, 0].float()

        return stages

    def store(self, drive: Tensor, table: Tensor, half_stroke: float, levels: Tensor, fault: Tensor) -> None:
        """Through a `stroke_table`."""
        fault.logical_or_(~drive.sum().isfinite())
        levels.copy_(driven_levels(drive, table, half_stroke))


@dataclass(frozen=True)
class Kernels:
    runtime: str
    device: torch.device
    checking: Checking
    preparing: Preparing
    near_field: NearField
    far_field: FarField
    real_panel: RealPanel


def torch_kernels(device: torch.device) -> Kernels:
    return Kernels("torch", device, *(stage(device) for stage in (Checking, Preparing, NearField, FarField, RealPanel)))  # type: ignore[arg-type]
