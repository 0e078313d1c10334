"""One laser's near-field encoder on a real panel."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from scipy import ndimage
from torch import Tensor

from holoserve.models.encoder import Laser
from holoserve.models.exposure import BRIGHTEST, sample
from holoserve.models.kernels.definitions import MAP_ONE, Aim, Kernels, Stages
from holoserve.models.networks.panel_network import darkness
from holoserve.models.real_panel.design import Design
from holoserve.models.real_panel.stripes import behind
from holoserve.models.refinement import descend
from holoserve.optics.beam import phasors
from holoserve.optics.fourier import filter_
from holoserve.optics.levels import driven_levels, stroke_table
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.patterns import ramps
from holoserve.optics.propagation import pad, padded_shape, transfer_function

DIM_SHARE = 0.03  # of the panel, which may be too dim to reach white
LEAST_WHITE = 0.5  # of the beam's peak amplitude. The wings of a narrow beam aren't worth more than that
SLOW_PX = 6.0  # aberration that is smoother than this may be left in
REFINING_RATES = 1.0, 1.5  # of every pixel, and more for a dark one


def _slow_part(aberration: Tensor) -> Tensor:
    """As unit phasors, since a flatness map may be wrapped."""
    if not aberration.ndim:
        return phasors(aberration)
    return torch.from_numpy(ndimage.gaussian_filter(phasors(aberration).numpy(), SLOW_PX, truncate=3)).sgn()


def _slopes(phasor: Tensor) -> Tensor:
    """(H, W, 2) radians a pixel, across and down."""
    return torch.stack([(one * phasor.conj()).imag for one in torch.gradient(phasor)[::-1]], -1)


class RealChannel:
    """Stripes can't turn the phase far without a wrap, and a wrap is a dark seam. So unless `flatten` is set, slow
    aberration is left in the light, and the field is moved beforehand against the slight shift that it causes.

    Args:
        kernels: Those of the backend.
        laser: Its panel must have crosstalk.
        design: For that panel.
        stages: The network, or None for double phase alone.
        refine: Steps of descent.
        flatten: Whether to correct all of the aberration, even with a carrier that can't make every phase.
    """

    def __init__(
        self, kernels: Kernels, laser: Laser, design: Design, stages: Stages | None, refine: int, flatten: bool
    ) -> None:
        self.laser, self._kernels, self._stages, self._refine = laser, kernels, stages, refine
        panel, device = laser.panel, kernels.device
        whole = flatten or design.carrier.makes_any_phase
        self.left_in = left_in = phasors(torch.zeros(())) if whole else _slow_part(panel.aberration)
        self._slopes = _slopes(left_in).to(device) if left_in.ndim else None
        self._rms_slope = 0.0 if self._slopes is None else math.sqrt(2 * float(self._slopes.square().mean()))

        illumination, background = panel.about_mid_stroke()
        background = background * bool(behind(panel.beam)(torch.zeros(()), torch.zeros(())))
        dimmed = illumination.abs().clamp(min=LEAST_WHITE / 2) * illumination.sgn()
        scale, offset = left_in / dimmed, -background / dimmed
        self.white = design.brightest * max(
            LEAST_WHITE, _low_quantile((1 - (offset * scale.sgn().conj()).real) / scale.abs())
        )
        self._aim = Aim(
            _packed(panel, scale, offset).to(device),
            *(phasors(one).to(device) for one in ramps(panel.shape, panel.beam.steering)),
        )

        # Mid-stroke is moved onto a level. Between two, the least rounding error would dither a grating's black.
        off_centre = (panel.response - panel.half_stroke).nan_to_num(math.inf)
        centred = panel.response - off_centre[off_centre.abs().argmin()]
        self._levels_table = stroke_table(centred, 2 * panel.half_stroke).to(device)
        self._drive_table = design.table.to(device)
        self._double_phase_table = driven_levels(self._drive_table, self._levels_table, panel.half_stroke)
        self._half_stroke, self._pace = panel.half_stroke, min(1.0, float(design.inputs.pace))
        if refine:
            self._modulate = kernels.real_panel.sampler(panel)
            self._illumination, self._background = illumination.to(device), background.to(device)
            self._back = (illumination.conj() / dimmed.abs().clamp(min=self.white).square()).to(device)
            grid = padded_shape(panel.shape, panel.beam, 0)
            self._iris = transfer_function(grid, panel.shape, panel.beam, 0, device)

    def straightened(self, field: Tensor, distance_mm: float) -> Tensor | None:
        beam = self.laser.panel.beam
        px_a_radian = beam.to_pixels(distance_mm) * beam.wavelength_px / math.tau
        if self._slopes is None or abs(px_a_radian) * self._rms_slope <= self.laser.distortion * min(field.shape):
            return None
        return self._kernels.real_panel.warped(field, self._slopes, px_a_radian)

    def in_focus(self, amplitude: Tensor, distance_mm: float) -> list[Tensor]:
        """The picture as the iris passes it, and the way there. Refinement can then leave its phase free."""
        if not self._refine:
            return []
        panel, passed = self.laser.panel, self._kernels.preparing.new_field(amplitude.shape)
        # With its phase free, a picture can be sharper than the iris, so a hole under the stated size costs little.
        iris = max(panel.beam.iris or 1, self.laser.stated_iris or 0)
        self._kernels.preparing.propagate(amplitude, replace(self.laser.beam, iris=iris), 0, passed)
        grid = padded_shape(panel.shape, panel.beam, distance_mm)
        return [passed.abs(), transfer_function(grid, panel.shape, panel.beam, distance_mm, amplitude.device)]

    def encode(self, field: Tensor, gain: Tensor, focus: Iterator[Tensor], levels: Tensor, fault: Tensor) -> None:
        kernels = self._kernels.real_panel
        if not (self._stages or self._refine):
            kernels.double_phase(field, gain, self._aim, self._double_phase_table, levels)
            return
        wanted, drive = kernels.start(field, gain, self._aim, self._drive_table)
        if self._stages:
            drive = self._stages(wanted, drive)
        if self._refine:
            error_of: Callable[[Tensor], Tensor] = partial(self._field_error, wanted)
            if (picture := next(focus, None)) is not None:
                error_of = partial(self._picture_error, (picture * gain.abs()).clamp_(max=BRIGHTEST), next(focus))
            rate = self._pace * (REFINING_RATES[0] + REFINING_RATES[1] * darkness(wanted.abs().square_()))
            drive = descend(drive, self._modulate, error_of, rate, self._half_stroke, self._refine)
        kernels.store(drive, self._levels_table, self._half_stroke, levels, fault)

    def _filtered(self, field: Tensor, transfer: Tensor) -> Tensor:
        rows, columns = field.shape
        return filter_(pad(field, (transfer.shape[0], transfer.shape[1])), transfer)[:rows, :columns]

    def _field_error(self, wanted: Tensor, modulation: Tensor) -> Tensor:
        return self._filtered((modulation - wanted).mul_(self._illumination), self._iris).mul_(self._back)

    def _picture_error(self, amplitude: Tensor, transfer: Tensor, modulation: Tensor) -> Tensor:
        seen = self._filtered(torch.addcmul(self._background, modulation, self._illumination), transfer)
        return self._filtered(seen.sub_(seen.sgn().mul_(amplitude)), transfer.conj()).mul_(self._back)


def _low_quantile(values: Tensor) -> float:
    return float(sample(values).quantile(DIM_SHARE) if values.ndim else values)


def _packed(panel: PanelModel, scale: Tensor, offset: Tensor) -> Tensor:
    """One row serves for all where they are alike, which spares reading them."""
    maps = torch.stack(torch.broadcast_tensors(scale.real, scale.imag, offset.real, offset.imag))
    maps = maps if maps.ndim == 3 else maps[:, None, None].expand(4, 1, panel.shape[1])
    return (maps * MAP_ONE).round().clamp(-(2**15), 2**15 - 1).short().contiguous()
