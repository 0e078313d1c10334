"""The pass marks, on simulated benches that deserve to pass and on ones that don't."""

from dataclasses import replace

import pytest

from holoserve.calibration.bench import Bench
from holoserve.calibration.procedures.response import measure_response
from holoserve.calibration.procedures.wavefront import measure_wavefront
from holoserve.cli.benchmark.rehearsal import setup_on, strehl
from holoserve.cli.calibration.verdicts import verdict
from holoserve.optics.beam import Beam
from holoserve.optics.patterns import zernike

SHAPE = (96, 128)


@pytest.mark.parametrize(("order", "outcome"), [(2, "NOT PASSED. "), (4, "PASSED. ")])
def test_a_focus_is_judged_by_a_strehl_ratio_near_the_true_one(order, outcome):
    bench = Bench(SHAPE, [520], 256, 1)
    setup, (panel,) = setup_on(bench, Beam(520, 8.0)), bench.panels
    setup.response = panel.response
    results = measure_wavefront(setup, order).results
    truth = strehl(panel.aberration + zernike(SHAPE, results["zernike"]).numpy())
    assert truth - 0.05 < results["strehl"] < truth + 0.25
    said = verdict("wavefront", results)
    assert said.startswith(outcome) and ("--order" in said) == (truth < 0.8)


def test_a_short_stroke_does_not_pass_and_gets_its_own_remedy_alone():
    bench = Bench(SHAPE, [520], 256, 0)
    bench.panels[0] = replace(bench.panels[0], response=bench.panels[0].response * (4.7 / bench.panels[0].response[-1]))
    said = verdict("response", measure_response(setup_on(bench, Beam(520, 8.0))).results)
    assert said.startswith("NOT PASSED. The stroke is 1.") and "vendor's table" in said and "gamma" not in said


@pytest.mark.parametrize(
    ("procedure", "results", "remedy"),
    [
        ("settling", {"settle_ms": 900, "tolerance": 0.05}, "buffer"),
        ("settling", {"settle_ms": 40, "tolerance": 0.24}, "Flicker"),
        ("mapping", {"miss_px": 2.5}, "wavefront first"),
        ("crosstalk", {"misfit": 0.035}, "response first"),
        ("model", {"after_db": 22.0}, "iris is centred"),
        ("model", {"after_db": float("nan")}, "iris is centred"),
    ],
)
def test_a_poor_result_says_what_to_check(procedure, results, remedy):
    said = verdict(procedure, results)
    assert said.startswith("NOT PASSED. ") and remedy in said
