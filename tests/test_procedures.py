"""Measuring a simulated bench from its camera's frames, and the cameras."""

import dataclasses
import pickle

import numpy as np
import pytest
from helpers import pipeline_of, refused, run, serving, write_rig
from scipy.ndimage import center_of_mass
from scipy.special import j0

from holoserve.calibration.bench import Bench
from holoserve.calibration.bench_panel import Fringing
from holoserve.calibration.cameras import open_camera
from holoserve.calibration.procedures.crosstalk import measure_crosstalk
from holoserve.calibration.procedures.response import measure_response, response_from_readings
from holoserve.calibration.procedures.wavefront import measure_wavefront
from holoserve.calibration.response import response_from_rows
from holoserve.cli.benchmark.rehearsal import rehearse, setup_on, strehl
from holoserve.clients import Client
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.optics.beam import Beam
from holoserve.optics.patterns import zernike

PANEL, SMALL, GREEN = (192, 256), (96, 128), Beam(520, 8.0)
FLICKER = np.random.default_rng(0)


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


def test_train_takes_a_rigs_iris_crosstalk_and_stroke(tmp_path):
    more = "[optics]\niris = 0.6\n[calibration]\ncrosstalk_rms_px = [[0.3, 0.25]]\nlut = [{max_phase_pi = 2.1}]"
    result = run("train", "--rig", write_rig(tmp_path, (1, *PANEL), more=more), "--steps", 8, "-o", tmp_path / "rig.pt")
    assert result.returncode == 0, result.stderr
    recipe = TrainingRun.load(tmp_path / "rig.pt").recipe
    assert recipe.iris == pytest.approx(0.6) and recipe.panel[:3] == pytest.approx((0.3, 0.25, 2.1 * np.pi), abs=1e-3)


@pytest.mark.parametrize("rms_px", [0.01, 0.55])
def test_other_crosstalk_is_found_too(rms_px):
    bench = Bench(PANEL, [520], 256, 105)
    panel = bench.panels[0] = dataclasses.replace(bench.panels[0], fringing=(Fringing(rms_px),) * 2)
    setup = setup_on(bench, GREEN)
    setup.response = panel.response
    found = measure_crosstalk(setup).results["crosstalk_rms_px"]
    # A blur that stops short of the outermost subsamples can't be told from none.
    assert found == pytest.approx(panel.crosstalk_px, abs=0.02) if rms_px > 0.1 else max(found) < 0.08


@pytest.mark.parametrize("seed", [1000, 1006])
def test_crosstalk_between_the_fits_starting_points_is_not_taken_for_a_wide_blur(seed):
    setup = setup_on(bench := Bench((256, 384), [520], 256, seed), GREEN)
    setup.response, truth = bench.panels[0].response, bench.panels[0].crosstalk_px
    assert measure_crosstalk(setup).results["crosstalk_rms_px"] == pytest.approx(truth, abs=0.02)


def test_the_wavefront_is_found_under_a_worse_flicker_but_not_a_wild_one(monkeypatch):
    bench = Bench(SMALL, [520], 256, 108)
    setup, truth = setup_on(bench, GREEN), bench.panels[0]
    setup.response = truth.response
    monkeypatch.setattr("holoserve.calibration.bench.FLICKER", 0.025)
    setup.zernike = measure_wavefront(setup).results["zernike"]
    assert strehl(truth.aberration + zernike(setup.shape, setup.zernike).numpy()) > 0.95
    monkeypatch.setattr("holoserve.calibration.bench.FLICKER", 0.15)
    with refused("bad_measurement", "never settled"):
        measure_wavefront(setup, order=4)


def bare_panel(seed, steering=(0, 0)):
    """With crosstalk alone."""
    even = np.ones((96, 120), "f4")
    panel = Bench(even.shape, [520], 256, seed).seen_along([Beam(520, 8.0, 0.6, steering)])[0]
    return dataclasses.replace(panel, thickness=even, profile=even, aberration=0 * even, unmodulated=0)


def passed(panel, phase):
    """The amplitude that goes along the steered beam."""
    return abs(panel.reflected(phase.astype("f4"))[24:-24, 24:-24].mean().item())


@pytest.mark.parametrize("seed", [0, 1])
def test_the_benchs_finest_stripes_leak_as_a_bessel_function(seed):
    panel = bare_panel(seed)
    assert 0.23 < min(panel.crosstalk_px) < max(panel.crosstalk_px) - 0.015 < 0.315
    for places, rms_px in zip(np.indices((96, 120))[::-1], panel.crosstalk_px, strict=True):
        kept = 4 / np.pi * np.exp(-((np.pi * rms_px) ** 2) / 2)
        for swing in (1, np.pi / 2, 2):  # beyond these, the stripes' third harmonic counts too
            leak = passed(panel, panel.response[-1] / 2 + swing * (-1.0) ** places)
            assert leak == pytest.approx(j0(swing * kept), abs=0.02)
        low, high = (passed(panel, middle + (-1.0) ** places) for middle in (1, panel.response[-1] - 1))
        assert 0.003 < high - low < 0.03


@pytest.mark.parametrize("steering", [(0.1, 0), (0, 1 / 3), (-0.25, 0.25)])
def test_the_benchs_steep_gratings_have_a_pixels_envelope_and_lose_more_at_wraps(steering):
    panel, (y, x) = bare_panel(0, steering), np.indices((96, 120))
    phase, envelope = 2 * np.pi * ((steering[0] * y + steering[1] * x + 0.01) % 1), np.sinc(steering).prod()
    sharp = dataclasses.replace(panel, fringing=(Fringing(0.01),) * 2)
    assert passed(sharp, phase) == pytest.approx(envelope, abs=0.01) and passed(panel, phase) < envelope - 0.03


def test_the_benchs_crosstalk_is_lopsided():
    lines = np.pi * (np.indices((96, 120))[1] % 4 == 0)  # which a symmetric blur would diffract alike both ways
    assert abs(passed(bare_panel(0, (0, 0.25)), lines) - passed(bare_panel(0, (0, -0.25)), lines)) > 0.01


def test_the_benchs_beam_glass_and_iris_are_faulty():
    bench = Bench(PANEL, [520], 256, 2)
    panel = pickle.loads(pickle.dumps(bench.seen_along([Beam(520, 8.0, 0.6, (0.1, 0))])[0]))
    assert 0.57 <= panel.beam.iris <= 0.612 and 0.002 < np.hypot(*panel.beam.iris_centre) < 0.008
    corners = panel.profile[[0, 0, -1, -1], [0, -1, 0, -1]]
    assert 0.7 < corners.mean() < 0.8 and np.ptp(corners) > 0.02
    # Between levels a turn apart only the cell's thickness changes the light; half a turn apart, the glass's is left.
    levels = np.abs(panel.response - np.pi * np.arange(3)[:, None]).argmin(1)
    first, half, whole = bench.panels[0].light_of(np.tile(levels[:, None, None], PANEL)).numpy()[:, 8:-8, 8:-8]
    assert 0.04 < np.ptp(np.angle(whole / first)) < 0.2
    glass = (first + half) / 2
    assert 0.06 < np.abs(glass).mean() < 0.15 and abs(glass.mean()) < 0.4 * np.abs(glass).mean()


@pytest.mark.parametrize("seed", range(4))
def test_the_benchs_image_camera_sees_a_lenss_focus_in_its_place_and_flickers(seed):
    bench, beam = Bench(PANEL, [520], 256, seed), Beam(520, 8.0, 0.6)
    camera, panel, pixels = bench.image_camera, bench.panels[0], np.indices(PANEL).transpose(1, 2, 0)
    places = camera.position(pixels)
    seen = np.all((places >= 0) & (places <= np.subtract(camera.shape, 1)), -1).mean()
    assert 0.92 <= seen < 0.97 if seed % 2 else seen == 1
    squares = np.sum((pixels - (70, 100)) ** 2, -1)
    lens = (-np.pi * squares * 8e-3**2 / (520e-6 * camera.distance_mm) - panel.aberration) % (2 * np.pi)
    moment = [(1.0, np.searchsorted(panel.response, lens * (squares < 24**2))[None])]
    frame = bench.capture(moment, 0, beam, 1e-3, "image").astype(float)
    assert center_of_mass((frame - frame.max() / 4).clip(0)) == pytest.approx(places[70, 100], abs=0.2)
    powers = [bench.capture(moment, 0, beam, 0.5, "image").mean() for _ in range(8)]
    assert 0.003 < np.std(powers) / np.mean(powers) < 0.02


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
    setup = setup_on(Bench(SMALL, [520], 256, 106), GREEN)
    capture = setup.camera.capture
    setup.camera.capture = lambda: spoil(capture())
    with refused("bad_measurement", words):
        measure_response(setup)


def test_a_camera_with_gamma_left_on_costs_little():
    bench = Bench(SMALL, [520], 256, 106)
    setup = setup_on(bench, GREEN)
    capture = setup.camera.capture
    setup.camera.capture = lambda: capture() ** (1 / 2.2)
    found = response_from_rows(measure_response(setup).results["rows"], 256)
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
        (tmp_path / "log.csv").write_text((tmp_path / "meter.csv").read_text().replace("power_W", "power (dBm)"))
        assert "decibels" in run(*command, "log.csv", cwd=tmp_path).stderr
        (tmp_path / "found.png").write_text("the rig's flatness map")
        assert "found-2.png" in run(*command, "meter.csv", cwd=tmp_path).stdout
        assert (tmp_path / "found.png").read_text() == "the rig's flatness map"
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
    bench = Bench(SMALL, [520], 256, 107)
    setup = setup_on(bench, GREEN)
    sensor = setup.camera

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
    setup.show(np.zeros(SMALL, np.uint8), True)
    setup.camera = open_camera("slmsuite:camera.Vendor:0042", None)
    found = response_from_rows(measure_response(setup).results["rows"], 256)
    assert np.sqrt(np.mean((found - bench.panels[0].response) ** 2)) < 0.03
    with refused("no_camera", "thorlabs.ThorCam"):
        open_camera("slmsuite:acme.Cam", None)
