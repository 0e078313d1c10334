"""Measuring a simulated bench from its camera's frames, and the cameras."""

import dataclasses

import numpy as np
import pytest
from helpers import idle_levels, pipeline_of, refused, run, serving, write_rig
from physics import behind_iris, field_of, psnr, scene
from rehearsal import field_on, rehearse, station_on

from holoserve.calibration.bench import Bench
from holoserve.calibration.cameras import open_camera
from holoserve.calibration.procedures.crosstalk import measure_crosstalk
from holoserve.calibration.procedures.response import measure_response, response_from_readings
from holoserve.calibration.response import response_from_rows
from holoserve.clients import Client
from holoserve.models.training.checkpoint import Run
from holoserve.optics.beam import Beam
from holoserve.optics.crosstalk import Crosstalk

PANEL, GREEN = (192, 256), Beam(520, 8.0)
FLICKER = np.random.default_rng(0)
FIELD = field_of(scene(*PANEL))[1:2]


@pytest.mark.parametrize(
    ("seed", "shape", "options"),
    [
        (101, PANEL, {}),
        (102, (250, 199), {"level_count": 1024}),
        (103, PANEL, {"wavelengths_nm": (638, 520, 450), "laser": 2}),
    ],
)
def test_the_procedures_recover_the_benchs_faults(seed, shape, options):
    scores = rehearse(shape, seed, **options).scores
    assert scores["response_rad"] < 0.03 and scores["mapping_px"] < 0.2 and scores["crosstalk_px"] < 0.02
    assert scores["strehl_before"] < 0.3 and scores["strehl_after"] > 0.95


def test_measured_crosstalk_gains_6_db_over_double_phase_and_makes_black_black():
    rehearsal = rehearse(PANEL, 104)

    def quality(name, **changes):
        calibration, steering = rehearsal.calibration | changes, {"x_deg": 1.1, "y_deg": 1.1}
        pipeline = pipeline_of(FIELD.shape, name, calibration=calibration, steering=steering)
        frames = pipeline.encode("field", FIELD, full_scale=1), idle_levels(pipeline)
        light, black = (field_on(rehearsal.bench, pipeline, levels)[8:-8, 8:-8] for levels in frames)
        wanted = behind_iris(FIELD)[0, 8:-8, 8:-8]
        return psnr(light * np.vdot(light, wanted) / np.vdot(light, light), wanted), np.mean(np.abs(black) ** 2)

    (ours_db, our_black), (plain_db, plain_black) = quality("shuffleresnet"), quality("dpm", crosstalk_px=[])
    assert ours_db > plain_db + 6 and our_black < 0.003 < plain_black


@pytest.mark.parametrize("name", ["shuffleresnet", "orap"])
def test_refinement_knows_what_a_short_stroke_cannot_undo(name, monkeypatch):
    truth = dataclasses.replace(
        Bench(PANEL, [520], 256, 0).panels[0],
        response=np.arange(256) * np.pi / 128,
        aberration=np.zeros(PANEL, "f4"),
        unmodulated=0,
    )
    sections = {"steering": {"x_deg": 0.4}, "calibration": {"crosstalk_px": [[0.4, 0.4]]}, "encoder": {"refine": 8}}

    def error():
        pipeline = pipeline_of(FIELD.shape, name, **sections)
        ideal = pipeline_of(FIELD.shape, name, encoder={"refine": 8})
        real = dataclasses.replace(
            pipeline.simulator, panels=[dataclasses.replace(truth, steering=pipeline.rig.beams[0].steering)]
        )
        if name == "shuffleresnet":
            ours, wanted = (
                real(pipeline.encode("image", scene(*PANEL))),
                ideal.simulator(ideal.encode("image", scene(*PANEL))),
            )
            return float((ours.intensity - wanted.intensity)[:, 16:-16, 16:-16].square().mean())
        light, support = real.panels[0].light(pipeline.encode("image", np.ones(PANEL))[0]), real.supports[0]
        far = support.from_panel_(light).abs() * support.envelope(pipeline.rig.beams[0].steering)
        return float(far[:, 40:-40].std() / far[:, 40:-40].mean()) ** 2

    aware = error()
    monkeypatch.setattr(Crosstalk, "realised", lambda self, light, added_rad: light.clone())
    assert aware < 0.7 * error()


def test_train_takes_a_rigs_iris_crosstalk_and_stroke(tmp_path):
    more = "[optics]\niris = 0.6\n[calibration]\ncrosstalk_px = [[0.5, 0.4]]\nlut = [{max_phase_pi = 2.1}]"
    assert (
        run(
            "train", "--rig", write_rig(tmp_path, FIELD.shape, more=more), "--steps", 8, "-o", tmp_path / "rig.pt"
        ).returncode
        == 0
    )
    assert run("train", "--iris", 0.6, "--steps", 8, "-o", tmp_path / "plain.pt").returncode == 0
    ours, plain = (Run.load(tmp_path / name) for name in ("rig.pt", "plain.pt"))
    assert ours.recipe.iris == pytest.approx(0.6) and ours.recipe.crosstalk == pytest.approx((0.5, 0.4, 2.1 * np.pi))
    assert (ours.network.momentum != plain.network.momentum).any()


@pytest.mark.parametrize("sigma_px", [0, 0.55])
def test_other_crosstalk_is_found_too(sigma_px):
    bench = Bench(PANEL, [520], 256, 105)
    bench.panels[0] = dataclasses.replace(bench.panels[0], crosstalk_px=sigma_px)
    station = station_on(bench, GREEN)
    station.response = bench.panels[0].response
    for found in measure_crosstalk(station).results["crosstalk_px"]:
        assert found == pytest.approx(sigma_px, abs=0.02) if sigma_px else found < 0.3  # a leak of under 0.4%


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda frame: frame * 0 + 0.02, "too dark"),
        (lambda frame: frame * 0 + 1, "saturates"),
        (lambda frame: frame * 0 + 0.5, "no diffracted spot"),
        (lambda frame: frame * FLICKER.uniform(0.5, 1), "laser is steady"),
    ],
)
def test_a_bad_camera_is_an_error_and_no_calibration(spoil, words):
    station = station_on(Bench(PANEL, [520], 256, 106), GREEN)
    capture = station.camera.capture
    station.camera.capture = lambda: spoil(capture())
    with refused("bad_measurement", words):
        measure_response(station)


def test_a_camera_with_gamma_left_on_costs_little():
    bench = Bench(PANEL, [520], 256, 106)
    station = station_on(bench, GREEN)
    capture = station.camera.capture
    station.camera.capture = lambda: capture() ** (1 / 2.2)
    found = response_from_rows(measure_response(station).results["rows"], 256)
    assert np.sqrt(np.mean((found - bench.panels[0].response) ** 2)) < 0.05


def meter_readings(path, shape, line="{},{:.5g}\n"):
    truth = 2.6 * np.pi * (np.arange(256) / 255) ** 1.25
    powers = 3e-3 * (shape(truth / 2) ** 2 + 0.05 + np.random.default_rng(0).normal(0, 0.003, 256))
    path.write_text(
        "Meter export\nlevel,power_W\n" + "".join(line.format(level, powers[level]) for level in range(0, 256, 5))
    )
    return truth


@pytest.mark.parametrize("shape", [np.sin, np.cos], ids=["first order", "zero order"])
def test_the_response_from_a_power_meter(tmp_path, shape):
    truth = meter_readings(tmp_path / "meter.csv", shape)
    rows = response_from_readings(tmp_path / "meter.csv", 0, 256).results["rows"]
    assert np.sqrt(np.mean((response_from_rows(rows, 256) - truth) ** 2)) < 0.03


def test_readings_go_in_force_with_the_rigs_sign_and_their_record_loads_only_on_the_same_rig(tmp_path):
    truth = meter_readings(tmp_path / "meter.csv", np.sin)
    (tmp_path / "noise.csv").write_text("".join(f"{level},{level * 7919 % 31}\n" for level in range(256)))
    with serving(pipeline_of((1, 32, 32), slm={"invert": True})) as address, Client(address) as client:
        command = ["calibrate", "response", "--connect", address, "-o", "found.json", "--readings"]
        assert "No phase response fits" in run(*command, "noise.csv", cwd=tmp_path).stderr
        assert not (tmp_path / "found.json").exists() and client.status()["revision"] == 0
        assert run(*command, "meter.csv", cwd=tmp_path).returncode == 0
        radians = np.random.default_rng(0).uniform(0, 6, (32, 32))
        client.show_phase(radians)
        assert abs(np.mean(np.exp(-1j * (truth[client.snapshot()] + radians)))) > 0.999
    with serving(pipeline_of((1, 32, 32), slm={"wavelengths_nm": [633]})) as address:
        assert "520 nm" in run("calibrate", "load", "found.json", "--connect", address, cwd=tmp_path).stderr


def test_the_opencv_camera_drops_queued_frames(tmp_path):
    cv2 = pytest.importorskip("cv2")
    for number in range(12):
        cv2.imwrite(str(tmp_path / f"{number:02}.png"), np.full((20, 30, 3), (0, 20 * number, 0), np.uint8))
    camera = open_camera(f"opencv:{tmp_path / '%02d.png'}", None)
    frames = camera.capture(), camera.capture()
    assert frames[0].shape == (20, 30) and [round(255 * frame.max()) for frame in frames] == [100, 220]
    with refused("no_camera", "no frame"):
        camera.capture()
    with refused("no_camera", "can't open"):
        open_camera(f"opencv:{tmp_path / 'absent.avi'}", None)


def test_a_slmsuite_camera_with_a_queue_measures_the_response(monkeypatch):
    drivers = pytest.importorskip("slmsuite.hardware.cameras.camera")
    bench = Bench(PANEL, [520], 256, 107)
    station = station_on(bench, GREEN)
    sensor = station.camera

    class Vendor(drivers.Camera):
        def __init__(self, serial):
            self.queued = np.zeros(bench.camera.shape, np.uint16)
            super().__init__(bench.camera.shape[::-1], bitdepth=12, name=serial)

        def _get_exposure_hw(self):
            return sensor.exposure / 1e4

        def _set_exposure_hw(self, exposure_s):
            sensor.exposure = exposure_s * 1e4

        def _get_image_hw(self, timeout_s):
            frame, self.queued = self.queued, np.rint(sensor.capture() * 4095).astype(np.uint16)
            return frame

        def close(self):
            pass

    monkeypatch.setattr(drivers, "Vendor", Vendor, raising=False)
    station.show(np.zeros(PANEL, np.uint8), True)
    station.camera = open_camera("slmsuite:camera.Vendor:0042", None)
    found = response_from_rows(measure_response(station).results["rows"], 256)
    assert np.sqrt(np.mean((found - bench.panels[0].response) ** 2)) < 0.03
    with refused("no_camera", "thorlabs.ThorCam"):
        open_camera("slmsuite:acme.Cam", None)
