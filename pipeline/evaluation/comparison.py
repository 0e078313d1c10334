"""The contenders, and one picture's trip through each."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from holoserve.models.double_phase import textbook_phase
from holoserve.optics.beam import Beam
from holoserve.optics.far_field import paper_support
from holoserve.optics.pictures import fit, linear_light, linear_to_srgb
from holoserve.optics.propagation import propagate
from holoserve.pipeline.evaluation import scoring
from holoserve.pipeline.evaluation.scoring import Outcome, Scores
from holoserve.pipeline.pipeline import Pipeline
from holoserve.pipeline.reconstruction import focal_stack
from holoserve.pipeline.rig import Rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import FullScale

# Light over that of plain double phase, which gives its brightest pixel full scale.
PAPER_BRIGHTNESS = 1.59
BRIGHTNESSES = (1.0, 1.25, PAPER_BRIGHTNESS, 2.0, 2.5, 3.0)
LEAST_SIDE = 96
OWN = "own: "  # before the name of a model that isn't shipped
ORAP_SETTINGS: dict[str, dict[str, Any]] = {
    "orap": {},
    "orap, refine 2": {"refine": 2},
    "orap, smooth, refine 8": {"start": "smooth", "refine": 8},
    "orap, cycle 4": {"cycle": 4},
}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    picture: Tensor  # the part that was scored, in linear light
    outcomes: dict[str, Outcome]
    curves: dict[str, list[Scores]]  # one for each of BRIGHTNESSES


@dataclass(frozen=True)
class Attempt:
    light: Tensor  # (C, H, W), at the panel
    by_encoder: bool  # which may leave slow aberration in on purpose


def covering(light: Tensor, shape: tuple[int, int], *, blend: bool = True) -> Tensor:
    """Turned and cropped to fill `shape`, since black bars would flatter every score."""
    if (light.shape[1] - light.shape[2]) * (shape[0] - shape[1]) < 0:
        light = light.rot90(1, (1, 2))
    scale = min(light.shape[1] / shape[0], light.shape[2] / shape[1])
    rows, columns = (max(1, round(scale * length)) for length in shape)
    top, left = (light.shape[1] - rows) // 2, (light.shape[2] - columns) // 2
    return fit(light[:, top : top + rows, left : left + columns], shape, aspect=columns / rows, blend=blend)


def field_for(target: Tensor, beams: Sequence[Beam], distance_mm: float) -> Tensor:
    """The field, with a peak of 1 and no band limit, that brings a (C, H, W) target into focus at that distance."""
    planes = zip(target, beams, strict=True)
    field = torch.stack([propagate(plane, replace(beam, iris=None), -distance_mm) for plane, beam in planes])
    return field / field.abs().max()


def _with_models(rig: Rig, paths: Sequence[Path]) -> Pipeline | None:
    """None if they are for the other kind of panel, which would leave the shipped network to serve under their name."""
    pipeline = Pipeline(rig.merged(encoder={"name": "shuffleresnet", "models": list(map(str, paths))}))
    return pipeline if {path.name for path in paths} & set(pipeline.description["models"]) else None


def _networks(rig: Rig, models: Sequence[Path]) -> dict[str, Pipeline]:
    """The shipped network, the rig's own models as one, and each of these."""
    networks, listed = {}, list(map(Path, rig.encoder.models))
    try:
        networks["shuffleresnet"] = shipped = Pipeline(rig.merged(encoder={"name": "shuffleresnet", "models": []}))
        networks["shuffleresnet, refine 3"] = shipped.reconfigured({"encoder": {"refine": 3}})
    except HoloserveError as error:
        if error.code != "no_model" or not (listed or models):
            raise
        log.warning("The shipped network is left out, since the iris is too wide for it.")
    if listed and (pipeline := _with_models(rig, listed)):
        networks[OWN + ", ".join(path.name for path in listed if path.name in pipeline.description["models"])] = (
            pipeline
        )
    for path in models:
        if not (pipeline := _with_models(rig, [path])):
            remedy = "A model serves an ideal panel or a real one. Give a --rig that has its kind."
            raise HoloserveError("bad_model", f"{path} is not for this rig's panel. {remedy}")
        networks[OWN + (str(path.absolute()) if OWN + path.name in networks else path.name)] = pipeline
    return networks


class Comparison:
    """Uses the rig's lasers, iris and panel, as far as its calibration knows the panel.

    Args:
        rig: Its own models are scored beside the shipped one.
        distance_mm: Where a picture with no depth map is in focus.
        models: More ONNX files to score.
    """

    def __init__(self, rig: Rig, distance_mm: float, models: Sequence[Path] = ()) -> None:
        if min(rig.panel) < LEAST_SIDE:
            raise HoloserveError("bad_rig", f"The panel is too small to score. Give it {LEAST_SIDE} pixels each way.")
        plain = {"refine": 0, "layout": "paper", "start": "mask", "cycle": 1, "masks": []}
        self._rig = rig = rig.without("colour", "idle").merged(encoder=plain)
        self._distance_mm = distance_mm
        dpm = Pipeline(rig.merged(encoder={"name": "dpm"}))
        dpm.check("image", [[0.0]], distance_mm=distance_mm)
        self._dpm = dpm.reconfigured({"optics": {"infinity_mm": distance_mm}})
        self._encoders = {"dpm": self._dpm} | _networks(self._dpm.rig, models)
        self._beams = [panel.beam for panel in dpm.simulator.panels]
        self.panels = [str(laser["panel"]) for laser in dpm.laser_descriptions]
        self._near: dict[str, Callable[[Tensor], Attempt]] = {
            "textbook double phase": self._textbook,
            "band-limited double phase": lambda field: self._textbook(scoring.behind_iris(field, self._beams)),
            **{name: partial(_encoded, pipeline) for name, pipeline in self._encoders.items()},
        }

    @cached_property
    def _far(self) -> dict[str, Pipeline]:
        rig = self._rig.without("steering")
        return {name: Pipeline(rig.merged(encoder={"name": "orap", **keys})) for name, keys in ORAP_SETTINGS.items()}

    def run(self, srgb: NDArray[Any], depth_mm: NDArray[Any] | None = None) -> Result | None:
        """None for a picture that is black, where no score has a meaning."""
        lasers = len(self._beams)
        picture = covering(linear_light(srgb, lasers), self._rig.panel).expand(lasers, -1, -1)
        if not centre(picture).any():
            return None
        if depth_mm is None:
            return self._flat(picture)
        if depth_mm.shape != srgb.shape[:2]:
            raise HoloserveError(
                "wrong_shape", f"The depth map is {depth_mm.shape}, but its picture is {srgb.shape[:2]}."
            )
        return self._in_depth(picture, covering(scoring.without_holes(depth_mm)[None], self._rig.panel, blend=False)[0])

    def _in_depth(self, picture: Tensor, depth_mm: Tensor) -> Result:
        """Each pixel is judged in the plane where it should be in focus."""
        (planes_mm, index), srgb = scoring.focal_planes(depth_mm), linear_to_srgb(picture).permute(1, 2, 0).squeeze(2)
        outcomes = {}
        for name, pipeline in self._encoders.items():
            stack = focal_stack(pipeline, pipeline.encode("image", srgb, depth_mm=depth_mm), planes_mm)
            sharp = torch.zeros_like(picture)
            for number, intensity in enumerate(stack):
                sharp = torch.where(index == number, intensity, sharp)
            efficiency = {"efficiency": float(intensity.mean()) * pipeline.simulator.white**2}
            outcomes[name] = scoring.picture_outcome(centre(sharp), centre(picture), efficiency)
        passed = centre(scoring.in_focus(picture.sqrt(), self._beams, 0))
        outcomes["the iris alone"] = scoring.picture_outcome(passed, centre(picture), {})
        return Result(centre(picture), outcomes, {})

    def _flat(self, picture: Tensor) -> Result:
        beams = self._beams
        field = field_for(picture.sqrt(), beams, self._distance_mm)
        aimed = torch.stack(list(self._dpm.encoder.aimed_at(field))) / self._dpm.encoder.white

        def field_scores(attempt: Attempt) -> Scores:
            return scoring.field_scores(attempt.light, aimed if attempt.by_encoder else field, beams)

        def judge(attempt: Attempt) -> Outcome:
            intensity = scoring.in_focus(attempt.light, beams, self._distance_mm)
            return scoring.picture_outcome(centre(intensity), centre(picture), field_scores(attempt))

        outcomes, curves = {"plain double phase": judge(self._textbook(field))}, {}
        for name, encode in self._near.items():
            attempts = {brightness: encode(field * brightness**0.5) for brightness in BRIGHTNESSES}
            curves[name] = list(map(field_scores, attempts.values()))
            outcomes[name] = judge(attempts[PAPER_BRIGHTNESS])
        if shipped := self._encoders.get("shuffleresnet"):
            outcomes["shuffleresnet, auto"] = judge(_encoded(shipped, field, "auto"))
        passed = centre(scoring.in_focus(field, beams, self._distance_mm))
        outcomes["the iris alone"] = scoring.picture_outcome(passed, centre(picture), {})
        return Result(centre(picture), outcomes | self._far_outcomes(picture), curves)

    def _textbook(self, field: Tensor) -> Attempt:
        return Attempt(torch.cat(self._dpm.simulator.leaving(self._dpm.encode("phase", textbook_phase(field)))), False)

    def _far_outcomes(self, picture: Tensor) -> dict[str, Outcome]:
        support = paper_support(self._rig.panel)
        small, outcomes = covering(picture, support.shape), {}
        for name, pipeline in self._far.items():
            light = torch.stack(pipeline.simulator.leaving(pipeline.encode("field", small.sqrt() + 0j)))
            intensity = scoring.far_intensity(light, support)
            efficiency = {"efficiency": float(intensity.sum((1, 2)).mean())}
            outcomes[name] = scoring.picture_outcome(centre(intensity), centre(small), efficiency)
        return outcomes


def _encoded(pipeline: Pipeline, field: Tensor, full_scale: FullScale = 1.0) -> Attempt:
    return Attempt(torch.cat(pipeline.simulator.leaving(pipeline.encode("field", field, full_scale=full_scale))), True)


def centre(picture: Tensor) -> Tensor:
    """Less an eighth at each edge, where light has walked off the panel."""
    rows, columns = picture.shape[1] // 8, picture.shape[2] // 8
    return picture[:, rows:-rows, columns:-columns]
