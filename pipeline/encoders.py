"""The table of encoders."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from holoserve.calibration.correction import Correction
from holoserve.models.backends.backend import Backend
from holoserve.models.encoder import Encoder, Laser
from holoserve.models.mask_files import Mask, cached_mask, read_masks
from holoserve.models.near_field import NearFieldEncoder
from holoserve.models.networks.onnx_model import OnnxModel, choose_model
from holoserve.models.orap import OrapEncoder
from holoserve.models.passes.definitions import Passes
from holoserve.models.spare_light import has_room
from holoserve.optics.far_field import Support, bench_support, paper_support
from holoserve.pipeline.rig import NYQUIST, Rig
from holoserve.protocol.errors import HoloserveError

# An encoder, and what it really runs on, for status.
Built = tuple[Encoder, dict[str, Any]]


@dataclass(frozen=True)
class OwnFiles:
    """The models and masks that a rig names, read once at start-up."""

    models: Sequence[OnnxModel]
    masks: Sequence[Mask]

    @classmethod
    def read(cls, rig: Rig) -> Self:
        models = [OnnxModel(Path(name)) for name in rig.encoder.models]
        return cls(models, [mask for name in rig.encoder.masks for mask in read_masks(Path(name))])


@dataclass(frozen=True)
class Parts:
    """What an encoder is built from."""

    rig: Rig
    own: OwnFiles
    corrections: Sequence[Correction]
    backend: Backend
    passes: Passes

    def lasers(self) -> list[Laser]:
        rig, colour, lasers = self.rig, self.rig.colour, []
        for index, (beam, correction) in enumerate(zip(rig.beams, self.corrections, strict=True)):
            x_px, y_px = rig.each(colour.offset_px, (0.0, 0.0))[index]
            gain = math.sqrt(rig.each(colour.gain, 1.0)[index]) * (index in rig.lit_lasers)
            laser = Laser(replace(beam, offset_px=(y_px, x_px)), gain, rig.each(colour.focus_mm, 0.0)[index])
            if correction.crosstalk and rig.encoder.refine:
                added_rad = correction.added_rad.to(self.passes.device)
                laser = replace(laser, realise=partial(correction.crosstalk.realised, added_rad=added_rad))
            lasers.append(laser)
        return lasers


def _shuffleresnet(parts: Parts) -> Built:
    rig, passes = parts.rig, parts.passes
    models = [choose_model(beam.iris or 1, parts.own.models) for beam in rig.beams]
    loaded = {model: parts.backend.network(passes, model, rig.panel) for model in set(models)}
    channels, runtimes = zip(*(loaded[model] for model in models), strict=True)
    facts = {"runtime": ", ".join(dict.fromkeys(runtimes)), "models": [model.name for model in models]}
    return NearFieldEncoder(passes, rig.panel, parts.lasers(), channels, rig.encoder.refine), facts


def _double_phase(parts: Parts) -> Built:
    rig, passes = parts.rig, parts.passes
    channels = [passes.double_phase] * len(rig.beams)
    return NearFieldEncoder(passes, rig.panel, parts.lasers(), channels, rig.encoder.refine), {
        "runtime": passes.runtime
    }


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


def _orap(parts: Parts) -> Built:
    rig, own, passes = parts.rig, parts.own, parts.passes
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
    refreshes = [[mask.radians for mask in lasers] for lasers in zip(*masks, strict=True)]
    encoder = OrapEncoder(passes, parts.lasers(), supports, refreshes, settings.layout == "bench", settings.refine)
    return encoder, {"runtime": passes.runtime}


ENCODERS: dict[str, Callable[[Parts], Built]] = {
    "shuffleresnet": _shuffleresnet,
    "dpm": _double_phase,
    "orap": _orap,
}
