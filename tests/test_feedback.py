"""The spots command, and feedback on the simulated bench, judged by the bench's hidden truth."""

from contextlib import contextmanager

import numpy as np
import pytest
from helpers import ROOT, pipeline_of, refused, run, serving
from physics import light_of
from real_light import bench_for
from spot_light import cycles_of, grid, powers, spread_of

from holoserve.calibration.records import Record
from holoserve.cli.benchmark.rehearsal import told_models
from holoserve.cli.calibration.applying import apply_record
from holoserve.clients import Client
from holoserve.pipeline import Pipeline, load_rig
from holoserve.pipeline.feedback import balance_spots

SHAPE = (1, 192, 256)
PITCH_DEG = 0.087287  # whole samples of the bench camera's far field, whose interpolation then treats all alike
ANGLES = grid(4, PITCH_DEG, (0.21, -0.2))
RIG = """[slm]
width = 256
height = 192
wavelengths_nm = [520]
settle_ms = 60
flip_x = true
[encoder]
name = "dpm"
[steering]
y_deg = 0.02
"""


def truth(bench, levels, angles=ANGLES):
    """The peaks that really arrive, on a bench that needs the flip."""
    light = bench.seen_along(pipeline_of((1, 16, 16)).rig.beams)[0].light_of(levels[0]).numpy()[:, ::-1]
    near = grid(5, 0.0006, (0, 0.02))
    return powers(light, (angles[:, None] + near).reshape(-1, 2), envelope=False).reshape(len(angles), -1).max(1)


@pytest.fixture(scope="module")
def rehearsal(tmp_path_factory):
    """A server that knows its bench's response and wavefront, but not its crosstalk, and has measured its mapping."""
    (path := (folder := tmp_path_factory.mktemp("bench")) / "rig.toml").write_text(RIG)
    bench = bench_for(rig := load_rig(path), 0)
    with serving(Pipeline(rig, "cpu"), bench=bench, rig_file=path) as address, Client(address) as client:
        rows, aberration = list(enumerate(bench.panels[0].response)), bench.panels[0].aberration
        client.configure(calibration={"lut": [{"rows": rows}], "wavefront": [-aberration]})
        assert run("calibrate", "mapping", "--camera", "simulated", "--connect", address, cwd=folder).returncode == 0
        yield bench, address, client, folder


def test_a_measured_model_evens_an_array_with_no_feedback(rehearsal):
    bench, _, _, folder = rehearsal
    plain = Pipeline(load_rig(folder / "rig.toml").without("calibration"), "cpu")
    modelled = plain.reconfigured({"calibration": {"model": told_models(bench, plain.rig)}})
    angles = grid(10, 0.06, (0.45, -0.45))
    assert spread_of(truth(bench, modelled.encode("spots", angles), angles)) < 0.03


def test_one_command_evens_the_spots_and_its_file_shows_them_again(rehearsal):
    bench, address, client, folder = rehearsal
    command = ["spots", "--grid", 4, 4, "--pitch-deg", PITCH_DEG, "--centre-deg", 0.21, -0.2, "--connect", address]
    assert "16 spots" in run(*command).stdout and spread_of(truth(bench, client.snapshot())) > 0.03
    assert "camera saw" in run(*command, "--camera", "simulated", "-o", folder / "even.csv").stdout
    assert spread_of(truth(bench, client.snapshot())) < 0.01
    client.blank()
    assert run("spots", folder / "even.csv", "--connect", address).returncode == 0
    assert spread_of(truth(bench, client.snapshot())) < 0.012


def test_spots_in_camera_pixels_land_there_after_saving_and_a_change_of_flips(rehearsal):
    bench, _, client, folder = rehearsal
    assert "calibration.mapping" in client.save()
    saved = load_rig(folder / "rig.toml")
    assert saved.calibration.origin[0].mapping.simulated
    for rig in (saved, saved.merged(slm={"flip_x": False, "flip_y": True}, steering={"x_deg": -0.2})):
        levels = Pipeline(rig, "cpu").encode("spots", [[150, 40]], unit="camera_px")
        frame = bench.capture([(1.0, levels)], 0, rig.beams[0], 0.5, "fourier")
        assert np.unravel_index(frame.argmax(), frame.shape) == (40, 150)


def test_a_mapping_can_be_set_beside_a_model_and_an_earlier_release_s_loads():
    record = Record.read(ROOT / "tests/released/2/mapping.json")
    released = load_rig(ROOT / "tests/released/6/mapped-rig.toml")
    rig = released.without("calibration").merged(encoder={"name": "dpm"})
    modelled = Pipeline(rig, "cpu").reconfigured({"calibration": {"model": told_models(bench_for(rig, 0), rig)}})
    with serving(modelled) as address, Client(address) as client:
        apply_record(client, record)
        assert client.status()["rig"]["calibration"]["mapping"][0]["px_per_deg"] == record.results["px_per_deg"]
        with refused("bad_rig", "one pixel"):
            client.configure(calibration={"mapping": [{"zero_order_px": [0, 0], "px_per_deg": [[1, 2], [2, 4]]}]})
    assert released.to_camera(0, np.zeros((1, 2)))[0] == pytest.approx(record.results["zero_order_px"])


def test_a_camera_that_cannot_read_the_spots_is_an_error(rehearsal):
    _, _, client, _ = rehearsal
    for angles, options, code, words in [
        (ANGLES + 1, {}, "bad_measurement", "misses 16"),
        ([[0.2, 0.2], [0.2, 0.21]], {}, "bad_measurement", "pixels apart"),
        (ANGLES[:2], {"focus_dioptres": [0, 1]}, "bad_request", "depths"),
    ]:
        with refused(code, words):
            balance_spots(client, angles, camera="simulated", **options)
    (mapping,) = client.status()["rig"]["calibration"]["mapping"]
    client.configure(calibration={"mapping": [mapping | {"zero_order_px": np.add(mapping["zero_order_px"], 4)}]})
    with refused("bad_measurement", "calibrate mapping"):
        balance_spots(client, ANGLES, camera="simulated")
    client.configure(calibration={"mapping": [mapping]})
    assert not client.status()["held"]


@contextmanager
def plain_server():
    with serving(pipeline_of(SHAPE, slm={"settle_ms": 0})) as address, Client(address) as client:
        yield address, client


def test_powers_that_were_measured_in_another_way(tmp_path):
    wanted, losses = np.r_[0, np.linspace(1, 3, 15)], np.random.default_rng(0).uniform(0.6, 1, 16)
    with plain_server() as (address, client):

        def measure():
            return losses * powers(light_of(client.snapshot()[0]), ANGLES)

        balance = balance_spots(client, ANGLES, wanted, measure=measure)
        assert balance.spreads[0] > 0.1 and len(balance.spreads) <= 3 and spread_of(measure()[1:] / wanted[1:]) < 0.005
        for bad, words in [
            (lambda: losses[1:], "each of 16"),
            (lambda: np.arange(16) != 7, "each of 16"),
            (lambda: losses * (np.arange(16) != 7), "Spot 7"),
        ]:
            with refused("bad_measurement", words):
                balance_spots(client, ANGLES, measure=bad)
        np.savetxt(spots := tmp_path / "spots.csv", np.c_[ANGLES, wanted], delimiter=",")
        assert run("spots", spots, "--connect", address).returncode == 0
        np.savetxt(tmp_path / "seen.csv", measure())
        assert (
            run("spots", spots, "--measured", tmp_path / "seen.csv", "-o", spots, "--connect", address).returncode == 0
        )
        assert spread_of(measure()[1:] / wanted[1:]) < 0.01


def test_a_file_s_header_names_its_columns_and_a_bad_file_is_refused(tmp_path):
    path = tmp_path / "spots.csv"
    with plain_server() as (address, client):
        path.write_text("# traps\nFocus_Dioptres;y_deg;x_deg\n2;0,1;0,3\n-2;0,4;-0,2\n")
        assert run("spots", path, "--connect", address).returncode == 0
        assert powers(light_of(client.snapshot()[0]), [[0.3, 0.1], [-0.2, 0.4]], np.array([2, -2])).min() > 0.38
        for text, words in {
            "x,y,z\n0,0,1": "header",
            "0.1,oops\n0.3,0.2\n0.1,0.5": "oops",
            "0,0\n0.1,0.1,1": "3 numbers",
            "0,0,1,0,1": "needs a header",
            "x_deg,y_deg,power\n0,0": "2 columns",
            "0,0\n0.1,nan": "line 2",
            "0,0\n0,0": "coincide",
            "": "no line",
        }.items():
            path.write_text(text)
            result = run("spots", path, "--connect", address)
            assert result.returncode == 1 and words in result.stderr, text
        for words in (["--grid", 10**6, 10**6], ["--grid", 2, 2, "--charge", 2], ["--grid", 2, 2, "--laser", "red"]):
            assert run("spots", *words, "--connect", address).returncode == 1
        assert client.status()["frames"]["accepted"] == 1


def test_a_slmsuite_script_is_rehearsed_whole_on_the_bench(rehearsal):
    cameraslms = pytest.importorskip("slmsuite.hardware.cameraslms")
    from holoserve.clients.slmsuite import BenchCamera, Holoserve

    bench, address, _, _ = rehearsal
    system = cameraslms.FourierSLM(camera := BenchCamera(address), slm := Holoserve(address))
    camera.set_exposure(0.02)
    system.fourier_calibrate(array_shape=7, array_pitch=7, plot=False, verbose=False)
    degrees = np.array([[0.2, -0.1], [-0.3, 0.25]])
    found = system.kxyslm_to_ijcam(np.radians(degrees).T).T[:, ::-1]
    assert np.abs(found - bench.camera.position(cycles_of(degrees * (-1, 1))[:, ::-1], 520)).max() < 1.5
    camera.close()
    slm.close()
    with plain_server() as (address, _), refused("no_camera", "--bench"):
        BenchCamera(address)
