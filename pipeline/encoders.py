"""The table of encoders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from holoserve.models.backends.backend import Backend
from holoserve.models.encoder import Encoder
from holoserve.models.mask_files import Mask, cached_mask, read_masks
from holoserve.models.near_field import NearFieldEncoder
from holoserve.models.networks.onnx_model import OnnxModel, choose_model
from holoserve.models.orap import OrapEncoder
from holoserve.models.passes.definitions import Passes
from holoserve.models.spare_light import has_room
from holoserve.optics.far_field import Support, bench_support, paper_support
from holoserve.pipeline.rig import Rig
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


def _shuffleresnet(rig: Rig, own: OwnFiles, backend: Backend, passes: Passes) -> Built:
    models = [choose_model(beam.iris or 1, own.models) for beam in rig.beams]
    loaded = {model: backend.network(passes, model, rig.panel) for model in set(models)}
    channels, runtimes = zip(*(loaded[model] for model in models), strict=True)
    facts = {"runtime": ", ".join(dict.fromkeys(runtimes)), "models": [model.name for model in models]}
    return NearFieldEncoder(passes, rig.panel, rig.beams, channels, rig.encoder.refine), facts


def _double_phase(rig: Rig, own: OwnFiles, backend: Backend, passes: Passes) -> Built:
    channels = [passes.double_phase] * len(rig.beams)
    return NearFieldEncoder(passes, rig.panel, rig.beams, channels, rig.encoder.refine), {"runtime": passes.runtime}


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


def _orap(rig: Rig, own: OwnFiles, backend: Backend, passes: Passes) -> Built:
    settings, supports = rig.encoder, orap_supports(rig)
    if settings.layout == "paper" and own.masks:  # the masks set the support's size
        supports = [paper_support(rig.panel, own.masks[0].support.shape)] * len(supports)
        if not has_room(supports[0]):
            message = "The masks' support leaves spare light nowhere to go. To serve it, keep it to half the panel."
            raise HoloserveError("bad_mask", message)
    if settings.start == "smooth":
        masks = []
    elif own.masks:
        masks = [_own_masks(support, settings.cycle, own.masks) for support in supports]
    else:
        masks = [[cached_mask(support, seed) for seed in range(settings.cycle)] for support in supports]
    refreshes = [[mask.radians for mask in lasers] for lasers in zip(*masks, strict=True)]
    encoder = OrapEncoder(passes, supports, refreshes, settings.layout == "bench", settings.refine)
    return encoder, {"runtime": passes.runtime}


ENCODERS: dict[str, Callable[[Rig, OwnFiles, Backend, Passes], Built]] = {
    "shuffleresnet": _shuffleresnet,
    "dpm": _double_phase,
    "orap": _orap,
}
