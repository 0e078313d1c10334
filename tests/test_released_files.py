"""Files that a release wrote must go on opening, and giving the same light."""

import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, run, serving
from physics import far_intensity, field_of, field_psnr, scene
from real_light import bench_for, shown_score

from holoserve.calibration.records import Record
from holoserve.cli.calibration.applying import apply_record
from holoserve.clients import Client
from holoserve.models.networks.onnx_model import OnnxModel, PanelOnnxModel
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.optics.crosstalk import from_whole_pixels
from holoserve.pipeline import Pipeline, load_rig
from holoserve.pipeline.remote_rig import RemoteRig
from holoserve.protocol.keys import ServerKey
from holoserve.server.network.access import Access

FOLDER = ROOT / "tests/released/1"
FIELD = field_of(scene(48, 64))[1:2]


def as_ideal_levels(levels):
    """On the panel that the sample's table and wavefront describe."""
    return (levels * (7 / 255) - np.arange(64) / 10) * 128 / np.pi


def test_a_version_1_rig_with_its_calibration_masks_and_model():
    orap = Pipeline(load_rig(FOLDER / "rig.toml"))
    support = far_intensity(as_ideal_levels(orap.encode("field", np.ones((24, 32), complex))))[0, 12:36, 16:48]
    assert support.sum() > 0.9 and support.std() < 0.25 * support.mean()
    network = orap.reconfigured({"encoder": {"name": "shuffleresnet"}})
    assert field_psnr(as_ideal_levels(network.encode("field", FIELD, full_scale=1)), FIELD, 0.6) > 38


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_checkpoint_is_still_the_network_that_it_exported(version):
    planes, folder = np.stack([FIELD.real, FIELD.imag], 1), FOLDER.with_name(version)
    light = TrainingRun.load(folder / "checkpoint.pt").network(torch.from_numpy(planes)).detach().numpy()
    assert np.abs(light - OnnxModel(folder / "model.onnx").run(planes)).max() < 1e-3


@pytest.mark.parametrize("version", ["1", "2"])
def test_the_command_that_made_a_checkpoint_still_resumes_it_and_it_exports_the_same_model(version, tmp_path):
    folder, path = FOLDER.with_name(version), tmp_path / "checkpoint.pt"
    recipe = TrainingRun.load(shutil.copy(folder / "checkpoint.pt", path)).recipe
    result = run("train", "--iris", recipe.iris, "--steps", recipe.steps, "-o", path)
    assert f"from step {recipe.steps}" in result.stdout and TrainingRun.load(path).recipe == recipe, result.stderr
    assert run("export", path, "-o", tmp_path / "model.onnx").returncode == 0
    planes = np.stack([FIELD.real, FIELD.imag], 1)
    ours, released = (OnnxModel(one / "model.onnx").run(planes) for one in (tmp_path, folder))
    assert np.abs(ours - released).max() < 1e-3


def test_version_1_measurements_load_to_the_rig_that_was_saved_with_them():
    folder = FOLDER.with_name("2")
    saved = load_rig(folder / "rig.toml")
    bare = saved.without("calibration").merged(slm={"settle_ms": 100})
    with serving(Pipeline(bare, "cpu")) as address, Client(address) as client:
        for name in ("settling", "response", "wavefront", "crosstalk"):
            apply_record(client, Record.read(folder / f"{name}.json"))
        loaded = RemoteRig.of(client.calibration()).rig
    assert loaded.merged(calibration={"origin": []}) == saved and loaded.calibration.origin[0].lut.camera == "simulated"
    assert saved.calibration.crosstalk_rms_px == ((from_whole_pixels(0.399), from_whole_pixels(0.398)),)
    assert Record.read(folder / "mapping.json").results["zero_order_px"] == pytest.approx([154.74, 143.48], abs=0.01)


def test_version_1_keys(pipeline):
    folder = FOLDER.with_name("3")
    access = Access(ServerKey.read(folder / "server.key"))
    with serving(pipeline, access=access) as address, Client(address, key=folder / "client.key") as client:
        assert client.blank().state == "presented"


def test_a_version_2_rig_with_its_measured_panel_and_its_network():
    folder = FOLDER.with_name("4")
    rig, report = load_rig(folder / "rig.toml"), Record.read(folder / "model.json").results
    pipeline = Pipeline(rig.merged(encoder={"models": [str(folder / "model.onnx")]}), "cpu")
    (laser,), stages = pipeline.laser_descriptions, TrainingRun.load(folder / "checkpoint.pt").network.stages()
    assert pipeline.description["models"] == ["model.onnx"] and PanelOnnxModel(folder / "model.onnx").stages == stages
    assert {one.camera for one in pipeline.calibrations.origins(rig)[0].values()} == {"simulated", "simulated:image"}
    assert laser["panel"] == "measured" and laser["iris"] == pytest.approx(report["iris"], abs=1e-4)
    assert laser["crosstalk_rms_px"] == pytest.approx(report["crosstalk_rms_px"], abs=1e-3)
    assert [list(rig.calibration.crosstalk_rms_px[0])] == [
        Record.read(folder / "crosstalk.json").results["crosstalk_rms_px"]
    ]
    assert shown_score(bench_for(rig, 0), pipeline, scene(*rig.panel)[..., 1])[0] > 35  # where it was measured


def test_version_1_unsaved_calibration(tmp_path):
    path = shutil.copytree(FOLDER.with_name("5"), tmp_path / "moved") / "rig.toml"
    with serving(Pipeline(load_rig(path), "cpu"), rig_file=path) as address, Client(address) as client:
        assert client.show_phase(np.zeros((48, 64))) and client.status()["rig"]["slm"]["settle_ms"] == 35
        assert abs(np.exp(1j * (client.snapshot() * (7 / 255) - np.arange(64) / 10)).mean()) > 0.999


def test_a_version_4_checkpoint_that_began_as_the_shipped_model_and_was_extended():
    done, planes = TrainingRun.load(FOLDER.with_name("6") / "checkpoint.pt"), np.stack([FIELD.real, FIELD.imag], 1)
    assert (done.recipe.from_shipped, done.recipe.extended_at, done.steps_done) == (True, (10,), 20)
    real, imaginary = done.network(torch.from_numpy(planes)).detach().numpy()[0]
    assert field_psnr(np.rint(np.arctan2(imaginary, real) * 128 / np.pi)[None], FIELD, 0.7) > 38
