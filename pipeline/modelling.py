"""Measuring the model of one of a rig's lasers, with the default encoder for its patterns."""

from dataclasses import replace
from functools import partial

import numpy as np
from torch import Tensor

from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.procedures.model.procedure import Encode, measure_model
from holoserve.calibration.procedures.setup import Measurement, MeasurementSetup
from holoserve.optics.levels import Levels
from holoserve.optics.pictures import linear_to_srgb
from holoserve.pipeline.black import widest_iris
from holoserve.pipeline.calibrations import Calibrations, for_laser
from holoserve.pipeline.encoders import OwnFiles
from holoserve.pipeline.pipeline import Inheritance, Pipeline
from holoserve.pipeline.rig import Rig
from holoserve.protocol.kinds import Kind


def _encoding(rig: Rig, calibrations: Calibrations, laser: int, measured: MeasuredPanel | None) -> Encode:
    if measured:
        calibrations, rig = calibrations.merged(rig, {"calibration": for_laser(rig, laser, model=measured.entries())})
    # The fit takes any bend in its patterns for aberration that isn't known yet.
    pipeline = Pipeline(rig, "cpu", Inheritance(calibrations, OwnFiles(), distortion=0))

    def encode(kind: Kind, plane: Tensor) -> Levels:
        plane = plane.flip(rig.flipped_axes)
        if kind == "image":
            levels = pipeline.encode(kind, linear_to_srgb(plane.square()), distance_mm=rig.optics.infinity_mm)
        else:
            levels = pipeline.encode(kind, plane.expand(rig.shape), full_scale=1)
        return np.array(levels[laser])

    return encode


def measure_laser(
    setup: MeasurementSetup, rig: Rig, calibrations: Calibrations, laser: int, distance_mm: float
) -> tuple[Measurement, MeasuredPanel]:
    plain = rig.without("colour", "encoder", "idle").merged(
        colour={"offset_deg": rig.colour.offset_deg},
        optics={"infinity_mm": distance_mm},
        calibration={"panel": "typical"},
    )
    prior = calibrations.signal_panel(plain, laser)
    setup = replace(setup, beam=rig.beams[laser].flipped(rig.flipped_axes))
    measurement, measured = measure_model(setup, prior, partial(_encoding, plain, calibrations, laser), distance_mm)
    panel = measured.panel(setup.beam)
    iris, widest = rig.as_stated(panel.beam), widest_iris(rig, panel)
    summary = f"{measurement.summary} The iris is {iris:.3f}, and the widest that this panel can serve is {widest:g}."
    return replace(
        measurement, summary=summary, results=measurement.results | {"iris": iris, "widest_iris": widest}
    ), measured
