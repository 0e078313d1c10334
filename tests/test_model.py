"""`calibrate model`, and the file that it writes. test_guide.py runs the command itself."""

import numpy as np
import pytest
from helpers import pipeline_of, refused, rig_of, run, serving, write_rig
from physics import scene
from real_light import bench_for, leak, measured, shown_score

from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.procedures.model import procedure
from holoserve.cli.benchmark.rehearsal import told_models
from holoserve.clients import Client
from holoserve.pipeline import Pipeline, load_rig
from holoserve.pipeline.remote_rig import RemoteRig

SHAPE = (1, 112, 144)
GREY = scene(*SHAPE[1:])[..., 1]
OWN_CAMERA = """
import numpy as np

class Camera:
    exposure = 1
    def capture(self): return {frame}
    def scale_exposure(self, factor): self.exposure *= factor
    def close(self): pass
"""


def test_it_is_the_only_step_for_a_steered_flipped_rig_and_a_mirrored_camera_that_misses_an_edge():
    sections = {"optics": {"iris": 0.6}, "steering": {"x_deg": 1, "y_deg": 1}, "slm": {"flip_x": True}}
    pipeline, frames = pipeline_of(SHAPE, "shuffleresnet", **sections), []
    bench = bench_for(pipeline.rig, 11)
    truth = bench.seen_along(pipeline.rig.beams)[0]
    measurement, model = measured(
        bench, pipeline, change=lambda setup: setattr(setup, "on_frame", lambda: frames.append(1))
    )
    results, calibrated = measurement.results, pipeline.reconfigured({"calibration": {"model": [model.entries()]}})
    assert len(frames) <= 100 and "mirrored" in measurement.summary and results["seen"] < 0.99
    assert measurement.summary.startswith("The model is good.") and results["after_db"] > results["before_db"] + 5
    assert results["iris"] == pytest.approx(truth.beam.iris, abs=0.005) and 0.6 < results["widest_iris"] <= 1
    assert results["crosstalk_rms_px"] == pytest.approx(truth.crosstalk_px, abs=0.02)
    assert shown_score(bench, calibrated, GREY)[0] > 30 and leak(bench, calibrated) < 0.005


def test_a_fit_that_fails_on_other_captures_is_refused(monkeypatch):
    """The camera is knocked just before the captures that the fit doesn't see."""
    monkeypatch.setattr(procedure, "STEPS", 100)
    pipeline = pipeline_of(SHAPE, optics={"iris": 0.6})

    def knock(setup):
        show, capture, shown = setup.show, setup.camera.capture, []
        setup.show = lambda *arguments: shown.append(show(*arguments))
        setup.camera.capture = lambda: np.roll(capture(), 4 * (len(shown) > 25 + procedure.FITTED), 1)

    with refused("bad_measurement", "wasn't fitted to", "in force stays"):
        measured(bench_for(pipeline.rig, 0), pipeline, change=knock)


def test_the_wrong_sign_of_phase_is_named(monkeypatch):
    monkeypatch.setattr(procedure, "STEPS", 100)
    pipeline = pipeline_of(SHAPE, optics={"iris": 0.6}, slm={"invert": True})
    with refused("bad_measurement", "slm.invert"):
        measured(bench_for(pipeline.rig, 0), pipeline)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        ("np.random.default_rng().uniform(0.3, 0.5, (60, 80))", "can't make out the panel"),
        ("np.full((60, 80), 0.5)", "can't make out the panel"),
        ("np.zeros((60, 80), np.uint8)", "gave uint8"),
        ("1 / 0", "ZeroDivisionError"),
    ],
)
def test_your_own_camera_that_sees_no_panel_changes_nothing(frame, words, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"{tmp_path.name}.py").write_text(OWN_CAMERA.format(frame=frame))
    with serving(pipeline_of(SHAPE, slm={"settle_ms": 0})) as address, Client(address) as client:
        camera = f"python:{tmp_path.name}:Camera"
        result = run("calibrate", "model", "--camera", camera, "--connect", address, cwd=tmp_path)
        assert result.returncode == 1 and words in result.stderr and not list(tmp_path.glob("model-*"))
        assert client.status()["revision"] == 0 and not client.status()["held"]


def test_a_model_travels_as_arrays_and_survives_a_save_and_a_restart(tmp_path):
    path = write_rig(tmp_path, (3, *SHAPE[1:]), "shuffleresnet", slm="flip_y = true")
    rig = load_rig(path)
    red, green, _ = told_models(bench_for(rig, 2), rig)
    MeasuredPanel.of(green).write(tmp_path / "green.npz")
    with serving(Pipeline(rig, "cpu"), rig_file=path) as address, Client(address, 60) as client:
        client.configure(calibration={"model": [red, None, None], "panel": "typical"})
        assert run("calibrate", "load", tmp_path / "green.npz", "--connect", address).returncode == 0
        assert [one["panel"] for one in client.status()["lasers"]] == ["measured", "measured", "typical"]
        with refused("bad_calibration", "638 nm", "450 nm"):
            client.configure(calibration={"model": [None, None, red]})
        with refused("bad_rig", "paths"):
            client.configure(calibration={"model": [None, None, str(tmp_path / "green.npz")]})
        client.show_image(GREY)
        levels, watched = client.snapshot(), RemoteRig.of(client.calibration()).simulator()
        assert client.save() == ["calibration.panel", "calibration.model"]
    (tmp_path / "green.npz").unlink()
    restarted = Pipeline(load_rig(path), "cpu")
    assert (restarted.encode("image", GREY) == levels).all()
    assert (watched(levels).intensity == restarted.simulator(levels).intensity).all()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2}, "newer holoserve"),
        ({"iris": np.nan}, "iris"),
        ({"profile": np.zeros((4, 4))}, "profile"),
        ({"aberration": np.zeros(5)}, "aberration"),
        ({"crosstalk": np.ones((2, 4, 5))}, "add up"),
        ({"response": np.linspace(0, 1, 256)}, "radians"),
        ({"extra": 1}, "unknown entry"),
        ({"camera": 7}, "text"),
        ({"steering": np.array([print, print])}, "allow_pickle"),
    ],
)
def test_a_damaged_model_is_refused(change, words, tmp_path):
    rig = rig_of(SHAPE)
    np.savez(tmp_path / "model.npz", **told_models(bench_for(rig, 2), rig)[0] | change)
    with refused("bad_calibration", "model.npz", words):
        pipeline_of(SHAPE, calibration={"model": [str(tmp_path / "model.npz")]})
