"""Building the encoder that a rig names."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import torch

from holoserve.models.backends.backend import Backend
from holoserve.models.encoder import Encoder, Laser
from holoserve.models.kernels.definitions import ChannelEncoder
from holoserve.models.mask_files import Mask, cached_mask, read_masks
from holoserve.models.near_field import Channel, IdealChannel, NearFieldEncoder
from holoserve.models.networks.onnx_model import (
    OnnxModel,
    PanelOnnxModel,
    choose_model,
    read_model,
    shipped_panel_model,
)
from holoserve.models.orap import OrapEncoder
from holoserve.models.real_panel.channel import RealChannel
from holoserve.models.real_panel.design import design_for
from holoserve.models.spare_light import has_room
from holoserve.optics.far_field import Support, bench_support, paper_support
from holoserve.optics.iris import IRIS_MARGIN
from holoserve.optics.levels import Quantiser
from holoserve.optics.panel_model import PanelModel
from holoserve.pipeline.rig import NYQUIST, Rig
from holoserve.pipeline.sections import ENCODERS
from holoserve.protocol.errors import HoloserveError

# An encoder, and what it really runs on, for status.
Built = tuple[Encoder, dict[str, Any]]


PARTLY_STEERED = (
    "At %g nm the steering leaves the zero order inside the iris, which costs a real panel about 10 dB. "
    "Steer by over %.2f degrees, or not at all."
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class OwnFiles:
    """The models and masks that a rig names, read once at start-up."""

    models: Sequence[OnnxModel] = ()
    panel_model: PanelOnnxModel | None = None
    masks: Sequence[Mask] = ()

    @classmethod
    def read(cls, rig: Rig) -> Self:
        models = [read_model(Path(name)) for name in rig.encoder.models]
        for_real = [model for model in models if isinstance(model, PanelOnnxModel)]
        if len(for_real) > 1:
            raise HoloserveError("bad_model", "encoder.models has several for a real panel. One serves every laser.")
        masks = [mask for name in rig.encoder.masks for mask in read_masks(Path(name))]
        return cls([model for model in models if isinstance(model, OnnxModel)], next(iter(for_real), None), masks)


def lasers_of(rig: Rig, panels: Sequence[PanelModel], device: torch.device, distortion: float) -> list[Laser]:
    colour, lasers = rig.colour, []
    for index, panel in enumerate(panels):
        x_px, y_px = rig.each(colour.offset_px, (0.0, 0.0))[index]
        gain = math.sqrt(rig.each(colour.gain, 1.0)[index]) * (index in rig.lit_lasers)
        quantiser = Quantiser.of(panel.response, panel.correction()).to(device)
        focus_mm = rig.each(colour.focus_mm, 0.0)[index]
        lasers.append(Laser(panel, quantiser, gain, focus_mm, (y_px, x_px), rig.beams[index].iris, distortion))
    return lasers


def _near_field(rig: Rig, lasers: Sequence[Laser], own: OwnFiles, backend: Backend, *, networked: bool) -> Built:
    kernels, settings, channels = backend.kernels, rig.encoder, list[Channel]()
    runtimes, names, carriers = [], [], []
    ideal_network = cache(partial(backend.network, panel=rig.panel))
    for laser in lasers:
        panel, iris, runtime = laser.panel, laser.beam.iris or 1, kernels.runtime
        if panel.crosstalk is None:
            start: ChannelEncoder = kernels.near_field.double_phase
            if networked:
                start, runtime = ideal_network(ideal_model := choose_model(iris, own.models))
                names.append(ideal_model.name)
            refiner = kernels.near_field.refiner(rig.panel, iris, settings.refine) if settings.refine else None
            channels.append(IdealChannel(laser, start, refiner))
            carriers.append("a checkerboard")
        else:
            model, stages = own.panel_model or shipped_panel_model(), None
            design = design_for(panel, model.stages)
            if networked:
                stages, runtime = backend.panel_network(model, design.inputs, panel)
                names.append(model.name)
            channels.append(RealChannel(kernels, laser, design, stages, settings.refine, settings.flatten))
            carriers.append(str(design.carrier))
            if any(panel.beam.steering) and not design.carrier.makes_any_phase:
                log.warning(PARTLY_STEERED, panel.beam.wavelength_nm, panel.beam.to_degrees(iris * IRIS_MARGIN / 2))
        runtimes.append(runtime)
    if own.models and not own.panel_model and any(laser.panel.crosstalk for laser in lasers) and networked:
        log.warning(
            "encoder.models are for an ideal panel, so this one uses the shipped network. See calibration.panel."
        )
    facts = {"runtime": ", ".join(dict.fromkeys(runtimes)), "carriers": carriers} | ({"models": names} if names else {})
    return NearFieldEncoder(kernels, channels, rig.optics.infinity_mm), facts


shuffleresnet, double_phase = partial(_near_field, networked=True), partial(_near_field, networked=False)


def orap_supports(rig: Rig) -> list[Support]:
    """Each laser's support in the rig's layout."""
    wavelengths_nm = rig.slm.wavelengths_nm
    if rig.encoder.layout == "paper":
        return [paper_support(rig.panel)] * len(wavelengths_nm)
    return [bench_support(rig.panel, min(wavelengths_nm) / own) for own in wavelengths_nm]


def _own_masks(support: Support, count: int, masks: Sequence[Mask]) -> list[Mask]:
    fitting = [mask for mask in masks if mask.support == support]
    if len(fitting) < count:
        raise HoloserveError(
            "bad_mask",
            f"The rig's masks have {len(fitting)} for this panel, layout and wavelength, and it needs {count}. "
            "Make them again with `holoserve orap --rig`.",
        )
    return fitting[:count]


def _check_steered(supports: Sequence[Support], rig: Rig) -> None:
    for support, beam in zip(supports, rig.beams, strict=True):
        for samples, length, steering in zip(support.indices(), support.panel, beam.steering, strict=True):
            if (samples / length + steering).abs().max() > NYQUIST:
                cause = (
                    f"at {beam.wavelength_nm:g} nm it puts ORAP's picture past {beam.to_degrees(NYQUIST):.3f} degrees"
                )
                raise HoloserveError("bad_rig", f"The steering would alias: {cause}. Steer less, or the other way.")


def orap(rig: Rig, lasers: Sequence[Laser], own: OwnFiles, backend: Backend) -> Built:
    settings, supports = rig.encoder, orap_supports(rig)
    if settings.layout == "paper" and own.masks:  # the masks set the support's size
        supports = [paper_support(rig.panel, own.masks[0].support.shape)] * len(supports)
        if not has_room(supports[0]):
            message = "The masks' support leaves spare light nowhere to go. To serve it, keep it to half the panel."
            raise HoloserveError("bad_mask", message)
    _check_steered(supports, rig)
    if settings.start == "smooth":
        masks = []
    elif own.masks:
        masks = [_own_masks(support, settings.cycle, own.masks) for support in supports]
    else:
        masks = [[cached_mask(support, seed) for seed in range(settings.cycle)] for support in supports]
    refreshes = [[mask.radians for mask in refresh] for refresh in zip(*masks, strict=True)]
    encoder = OrapEncoder(backend.kernels, lasers, supports, refreshes, settings.layout == "bench", settings.refine)
    return encoder, {"runtime": backend.kernels.runtime}


def build_encoder(rig: Rig, lasers: Sequence[Laser], own: OwnFiles, backend: Backend) -> Built:
    built: Built = resolve_name(f"holoserve.pipeline.{ENCODERS[rig.encoder.name]}")(rig, lasers, own, backend)
    return built
