"""The steps of `calibrate model`: find the camera, capture, fit, and check the fit on light that it hasn't seen."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from holoserve.calibration.measured_panel import FORMAT_VERSION, MeasuredPanel, stretched
from holoserve.calibration.procedures.model.camera_map import CameraMap, find_camera
from holoserve.calibration.procedures.model.fit import (
    CameraTile,
    PanelFit,
    Shot,
    descend,
    starting_fit,
    tiles_of,
    values_at,
)
from holoserve.calibration.procedures.setup import Measurement, MeasurementSetup, failure
from holoserve.optics import metrics
from holoserve.optics.beam import Shape, phasors
from holoserve.optics.iris import IRIS_MARGIN
from holoserve.optics.levels import Levels, as_levels, driven_levels, stroke_table
from holoserve.optics.panel_model import PanelModel
from holoserve.optics.propagation import propagate
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.kinds import Kind

FITTED, HELD_OUT = 42, 6  # captures. With the fringes, and the most tries at exposure, there are 100
STEPS, STEPS_A_TILE = 700, 120
LEAST_EXPLAINED = 0.9  # of the variance of captures that weren't fitted
WORST_WORSENING = 3.0  # of the squared error, from captures that were fitted to those that weren't
SCORE_NOISE_DB = 1.0
GOOD_DB = 27.0
MAP_STEP_PX = 3  # between the samples of the smooth maps that are stored
LEAST_SIDE = 96
NEAREST_MM, FURTHEST_MM = 1, 100

# The default encoder, from an (H, W) field or a picture's amplitude to one laser's levels, all as the signal lies.
Encode = Callable[[Kind, Tensor], Levels]
Encoding = Callable[[MeasuredPanel | None], Encode]  # through this model, or the calibration in force


def _noise(shape: Shape, grain_px: float, random: np.random.Generator) -> Tensor:
    """From 0 to 1."""
    rows, columns = (max(2, round(length / grain_px)) for length in shape)
    return stretched(torch.from_numpy(random.random((rows, columns), np.float32)), shape)


def _patterns(prior: PanelModel, encode: Encode) -> Iterator[Levels]:
    """In turn: holograms such as will be shown, and noisy stripes that try every level and the iris's edge."""
    random, shape, half = np.random.default_rng(0), prior.shape, prior.half_stroke
    table, (rows, columns) = stroke_table(prior.response, 2 * half), (torch.arange(length) for length in shape)
    for number in range(FITTED + HELD_OUT):
        broad, fine, other = (_noise(shape, random.uniform(*sizes), random) for sizes in ((8, 40), (1.5, 5), (5, 20)))
        if number % 3 == 2:
            yield encode("field", (broad * (0.4 + fine)) * phasors((other - 0.5) * random.uniform(0, 4)))
            continue
        lines, period = (
            (rows[:, None], columns, rows[:, None] + columns)[random.choice(3, p=[0.4, 0.4, 0.2])],
            int(random.choice([2, 2, 3])),
        )
        drive = 2 * half * (broad - 0.5) + half * other * torch.cos(math.tau * lines / period)
        drive += (
            2 * (prior.ramp() + 4 * fine).sin() * _noise(shape, 12, random)
            if any(prior.beam.steering)
            else 2 * fine - 1
        )
        yield as_levels(driven_levels(drive + random.uniform(0.5, 3) * (_noise(shape, 1, random) - 0.5), table, half))


@torch.no_grad()
def _misfit(fit: PanelFit, captures: list[Shot], tiles: list[CameraTile]) -> tuple[float, float]:
    """The sum of the squared errors, and that of the captures' own deviations."""
    pairs = [fit.compare(capture, tile) for capture in captures for tile in tiles]
    missed = sum(float((predicted - captured).square().sum()) for predicted, captured in pairs)
    return missed, sum(float(captured.var() * len(captured)) + 1e-12 for _, captured in pairs)


@torch.no_grad()
def _measured(fit: PanelFit, stated_iris: float) -> MeasuredPanel:
    shape, beam = fit.prior.shape, fit.prior.beam
    panel, coarse = fit.panel((slice(None), slice(None))), (shape[0] // MAP_STEP_PX, shape[1] // MAP_STEP_PX)
    assert panel.crosstalk
    peak = float(np.quantile(values_at(panel.profile, fit.camera.sources), 0.995))
    entries = {
        "wavelength_nm": beam.wavelength_nm,
        "pitch_um": beam.pitch_um,
        "iris": fit.iris_size.detach(),
        "iris_centre": torch.tensor(beam.iris_centre) + fit.iris_centre,
        "stated_iris": stated_iris,
        "steering": beam.steering,
        "response": panel.response - panel.response.nan_to_num(math.inf).min(),
        "crosstalk": torch.stack(panel.crosstalk),
        "profile": stretched(panel.profile / peak, coarse).clamp(0.01, 1),
        "aberration": panel.aberration + panel.response.nan_to_num(math.inf).min(),
        "unmodulated": stretched(torch.stack([panel.unmodulated.real, panel.unmodulated.imag]), coarse),
    }
    try:
        return MeasuredPanel.of(entries | {"version": FORMAT_VERSION})
    except ValueError as error:
        raise failure(f"The fit is not that of a real panel: {error}. Measure the response first.") from None


def _test_picture(shape: Shape) -> Tensor:
    """The amplitude of shapes from black to white, with sharp edges and some texture, as in a photo."""
    random = np.random.default_rng(1)
    shapes = (_noise(shape, 24, random) * 5).floor() / 4
    return (shapes * (0.75 + 0.25 * _noise(shape, 4, random))).clamp(max=1)


@torch.no_grad()
def _score_db(readings: Tensor, picture: Tensor, fit: PanelFit) -> float:
    """Amplitude PSNR on the camera, against what the iris passes. A smooth bend in the picture is forgiven."""
    shape, seen = torch.tensor(picture.shape), (readings.float() - fit.dark).clamp(min=0).sqrt()
    passed, scores = propagate(picture, fit.prior.beam, 0).abs(), []
    for places in fit.places(slice(None)), fit.camera.sources:
        inside = ((places - shape / 2).abs() < shape / 2 - (shape / 8).clamp(max=32)).all(1)
        wanted = values_at(passed, places[inside])[None]
        scores.append(float(metrics.psnr(metrics.fitted(seen[None, inside], wanted), wanted)))
    return max(scores)


@torch.no_grad()
def _crops(fit: PanelFit, capture: Shot, frame: Tensor, tiles: list[CameraTile]) -> dict[str, Tensor]:
    """A square of the camera's frame, and what the model predicts there."""
    tile = max(tiles, key=lambda one: len(one.points))
    pixels = torch.stack(torch.unravel_index(fit.camera.pixels[tile.points], frame.shape), 1).double()
    middle, reach = pixels.median(0).values, min(round(30 * fit.camera.zoom), min(frame.shape) // 4)

    def terms(at: Tensor) -> Tensor:
        y, x = ((at - middle) / reach).T
        return torch.stack([y**0, y, x, y * y, y * x, x * x], 1)

    mapping = torch.linalg.lstsq(terms(pixels), fit.places(tile.points).double()).solution
    lines = [
        (torch.arange(-reach, reach) + int(at)).clamp(0, side - 1) for at, side in zip(middle, frame.shape, strict=True)
    ]
    intensity = fit.intensity(
        fit.spectrum(capture.levels, tile), tile, (terms(torch.cartesian_prod(*lines)) @ mapping).float()
    )
    pair = fit.amplitudes(intensity, frame[lines[0][:, None], lines[1]].flatten())
    return {name: one.view(2 * reach, -1) for name, one in zip(("predicted", "captured"), pair, strict=True)}


def _place(camera: CameraMap, distance_mm: float) -> str:
    return (
        f"The camera is {distance_mm:.2f} mm from the panel's image, turned by {camera.turn_deg:.1f} degrees"
        f"{', and mirrored' * camera.mirrored}. It sees {camera.seen:.0%} of the panel"
        f"{', and the rest is a guess' * (camera.seen < 0.97)}."
    )


def _exposed(setup: MeasurementSetup, levels: Levels) -> Tensor:
    setup.show(levels, True)
    return torch.from_numpy(setup.expose())


def _capture(
    setup: MeasurementSetup, prior: PanelModel, encode: Encode, picture: Tensor, distance_mm: float
) -> tuple[CameraMap, Tensor, list[Shot], Tensor]:
    """The camera's map, its frame of the picture, the captures, and the last one's whole frame."""
    frame = before = _exposed(setup, encode("image", picture))
    camera = find_camera(lambda field: setup.look(encode("field", field)), prior.shape, prior.beam, distance_mm)
    captures = []
    for levels in _patterns(prior, encode):
        frame = torch.from_numpy(setup.look(levels))
        captures.append(Shot(levels, frame.flatten()[camera.pixels].half()))
    return camera, before, captures, frame


def _checked_fit(
    prior: PanelModel, camera: CameraMap, captures: list[Shot], distance_mm: float
) -> tuple[PanelFit, list[CameraTile], float]:
    """With the share of the other captures' variance that it explains."""
    fit = starting_fit(prior, camera, captures, distance_mm)
    iris = 1.15 * max(fit.iris_size.item(), prior.beam.iris or 1)
    tiles = tiles_of(prior.shape, fit.camera.places, abs(fit.px_a_radian) * math.pi * iris)
    steps = STEPS + STEPS_A_TILE * len(tiles)
    with tqdm(desc="fitting", total=steps, unit=" steps", mininterval=1) as progress:
        descend(fit, captures[:FITTED], tiles, steps, progress.update)
    (missed, spread), (fitted_miss, _) = (
        _misfit(fit, some, tiles) for some in (captures[FITTED:], captures[:HELD_OUT])
    )
    explained, found_mm = 1 - missed / spread, fit.distance_mm.item()
    if not explained >= LEAST_EXPLAINED or missed > WORST_WORSENING * fitted_miss:
        raise failure(
            f"The model explains only {max(0, explained):.0%} of the captures that it wasn't fitted to, with "
            f"{missed / fitted_miss:.1f} times the squared error of those that it was. Check that the bench is still, "
            "the camera has no gamma, settle_ms is long enough, and the iris and --distance-mm are about right."
        )
    if found_mm * distance_mm <= 0:
        raise failure(
            f"The camera seems to be at {found_mm:.1f} mm, on the other side of the panel's image. If it is, give that "
            "as --distance-mm. If not, the phase has the wrong sign: change slm.invert, and measure again."
        )
    return fit, tiles, explained


def measure_model(
    setup: MeasurementSetup, prior: PanelModel, encoding: Encoding, distance_mm: float
) -> tuple[Measurement, MeasuredPanel]:
    """`prior` is the panel as far as it is known, and must have crosstalk. `setup.beam` is as the rig states it."""
    if not NEAREST_MM <= abs(distance_mm) <= FURTHEST_MM:
        cause = (
            "In the panel's image itself, a camera can't see the phase"
            if abs(distance_mm) < NEAREST_MM
            else "Too much light walks off the panel"
        )
        raise HoloserveError("bad_request", f"{cause}. Put it {NEAREST_MM} to {FURTHEST_MM} mm from the image.")
    if 0.85 < 2 * math.hypot(*prior.beam.steering) / (prior.beam.iris or 1) < IRIS_MARGIN:
        raise HoloserveError("bad_rig", "The zero order lies on the iris's edge. Steer clear of it, or not at all.")
    if min(prior.shape) < LEAST_SIDE:
        raise HoloserveError("bad_rig", f"The panel is too small to model. It needs {LEAST_SIDE} pixels each way.")
    prior, picture = replace(prior, unmodulated=torch.zeros(())), _test_picture(prior.shape)
    camera, before, captures, last_frame = _capture(setup, prior, encoding(None), picture, distance_mm)
    setup.rest()
    fit, tiles, explained = _checked_fit(prior, camera, captures, distance_mm)
    measured = _measured(fit, setup.beam.iris or 1)
    after = _exposed(setup, encoding(measured)("image", picture))
    before_db, after_db = (_score_db(frame.flatten()[camera.pixels], picture, fit) for frame in (before, after))
    if not after_db > before_db - SCORE_NOISE_DB:
        cause = f"A test picture scores {after_db:.1f} dB with the model, and {before_db:.1f} dB without it."
        raise failure(f"{cause} Check that the bench is still, and measure again.")
    panel, found_mm = measured.panel(setup.beam), fit.distance_mm.item()
    assert panel.crosstalk
    x_px, y_px = panel.crosstalk.rms_px
    sentences = (
        "The model is good." if after_db >= GOOD_DB else "The model is usable, but the picture is still poor.",
        f"On the camera, a test picture scored {before_db:.1f} dB before and {after_db:.1f} dB after.",
        f"The model explains {explained:.1%} of {HELD_OUT} captures that it wasn't fitted to.",
        _place(camera, found_mm),
        f"The stroke is {float(np.nanmax(measured.response)) / math.pi:.2f} pi,",
        f"and the crosstalk is {x_px:.2f} pixels in x and {y_px:.2f} in y.",
    )
    scores = {"before_db": before_db, "after_db": after_db, "explained": explained}
    results = scores | {"distance_mm": found_mm, "seen": camera.seen, "crosstalk_rms_px": [x_px, y_px]}
    readings = {"profile": panel.profile, "aberration": panel.aberration, "crosstalk": torch.stack(panel.crosstalk)}
    readings |= {"response": panel.response, **_crops(fit, captures[-1], last_frame, tiles)}
    return Measurement(" ".join(sentences), results, {name: one.numpy() for name, one in readings.items()}), measured
