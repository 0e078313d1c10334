"""Calibrating a simulated bench with no server and no waiting, and scoring the result against its hidden truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from holoserve.calibration.bench import Bench, Moment
from holoserve.calibration.cameras.simulated import SimulatedCamera
from holoserve.calibration.procedures.crosstalk import measure_crosstalk
from holoserve.calibration.procedures.mapping import measure_mapping
from holoserve.calibration.procedures.response import measure_response
from holoserve.calibration.procedures.setup import MeasurementSetup
from holoserve.calibration.procedures.wavefront import measure_wavefront
from holoserve.calibration.response import response_from_rows
from holoserve.optics.beam import Beam, Shape
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.levels import Levels
from holoserve.optics.patterns import zernike
from holoserve.pipeline import Rig
from holoserve.protocol.messages import Plane


def bench_for(rig: Rig, seed: int) -> Bench:
    return Bench(rig.panel, rig.slm.wavelengths_nm, rig.level_count, seed)


def setup_on(bench: Bench, beam: Beam, laser: int = 0, plane: Plane = "fourier") -> MeasurementSetup:
    panel, moment = bench.panels[laser], Moment()

    def show(levels: Levels, settled: bool) -> None:
        moment[:] = [(1.0, levels[None])]

    camera = SimulatedCamera(lambda exposure, plane: bench.capture(moment, laser, beam, exposure, plane))
    camera.plane, ideal = plane, np.linspace(0, 2 * np.pi, len(panel.response), endpoint=False, dtype=np.float64)
    return MeasurementSetup(show, camera, (len(panel.profile), len(panel.profile.T)), beam, ideal)


def told_models(bench: Bench, rig: Rig) -> list[dict[str, Any]]:
    """Roughly what measuring would find, taken from the bench's truth to spare the time. The crosstalk is symmetric."""
    models, (y, x) = [], (np.arange(length) - (length - 1) / 2 for length in rig.panel)
    for truth, stated in zip(
        bench.seen_along([one.flipped(rig.flipped_axes) for one in rig.beams]), rig.beams, strict=True
    ):
        down, across = (np.exp(2j * np.pi * tilt * axis) for tilt, axis in zip(truth.glass_tilt, (y, x), strict=True))
        glass = np.outer(truth.unmodulated * down, across)
        models.append(
            {key: getattr(truth.beam, key) for key in ("wavelength_nm", "pitch_um", "iris", "iris_centre", "steering")}
            | {key: getattr(truth, key) for key in ("response", "profile", "aberration")}
            | {"crosstalk": torch.stack(Crosstalk.gaussian(*truth.crosstalk_px)).numpy()}
            | {"unmodulated": np.stack([glass.real, glass.imag]), "stated_iris": stated.iris, "version": 1}
        )
    return models


def strehl(phase: NDArray[Any]) -> float:
    return float(np.abs(np.fft.fft2(np.exp(1j * phase), [2 * side for side in phase.shape])).max() / phase.size) ** 2


@dataclass
class Rehearsal:
    bench: Bench
    calibration: dict[str, Any]  # for a rig with that one laser
    scores: dict[str, float]


def rehearse(
    shape: Shape, seed: int, wavelengths_nm: tuple[float, ...] = (520,), laser: int = 0, level_count: int = 256
) -> Rehearsal:
    bench, beam = Bench(shape, wavelengths_nm, level_count, seed), Beam(wavelengths_nm[laser], 8.0)
    setup, truth = setup_on(bench, beam, laser), bench.panels[laser]
    rows = measure_response(setup).results["rows"]
    setup.response = response_from_rows(rows, level_count)
    setup.zernike = measure_wavefront(setup).results["zernike"]
    mapping, rms_px = measure_mapping(setup).results, measure_crosstalk(setup).results["crosstalk_rms_px"]
    tilts = np.random.default_rng(0).uniform(-0.12, 0.12, (200, 2))
    degrees = np.degrees(np.arcsin(tilts[:, ::-1] * beam.wavelength_nm / 8000))
    mapped = degrees @ np.transpose(mapping["px_per_deg"]) + mapping["zero_order_px"]
    scores = {
        "response_rad": np.sqrt(np.mean((setup.response - truth.response) ** 2)),
        "strehl_before": strehl(truth.aberration),
        "strehl_after": strehl(truth.aberration + zernike(shape, setup.zernike).numpy()),
        "mapping_px": np.linalg.norm(mapped[:, ::-1] - bench.camera.position(tilts, beam.wavelength_nm), axis=1).max(),
        "crosstalk_px": np.abs(np.subtract(rms_px, truth.crosstalk_px)).max(),
    }
    return Rehearsal(bench, {"lut": [{"rows": rows}], "zernike": [setup.zernike], "crosstalk_rms_px": [rms_px]}, scores)
