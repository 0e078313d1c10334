"""From `holoserve train` to a served model."""

import json
import os
import shutil
import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from helpers import make_pipeline, modelled_psnr, refused, run, write_rig
from onnx_files import tiny_model
from physics import field_of, field_psnr, scene
from PIL import Image

from holoserve.models.networks.network import ShuffleResnet
from holoserve.models.networks.onnx_model import WEIGHTS, OnnxModel, read_model
from holoserve.models.networks.panel_network import stage_weights
from holoserve.models.training import trainer
from holoserve.models.training.checkpoint import TrainingRun
from holoserve.models.training.export import export
from holoserve.models.training.recipes import METHODS, Recipe, supervised_share
from holoserve.pipeline import Pipeline, load_rig

FIELD = field_of(scene(96, 128))[1:2]
STEPS = 120
FEW_SCENES = 50  # making them takes about as long as training on them


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "SCENES", FEW_SCENES)
        assert run("train", "--iris", 0.6, "--steps", STEPS, "-o", folder / "my.pt").returncode == 0
    assert run("export", folder / "my.pt", "-o", folder / "my.onnx").returncode == 0
    return folder


def in_torch(network):
    with torch.no_grad():
        return network.eval()(torch.view_as_real(torch.from_numpy(FIELD)).permute(0, 3, 1, 2)).numpy()


def psnr_of(network):
    real, imaginary = in_torch(network)[0]
    return field_psnr(np.rint(np.arctan2(imaginary, real) * 128 / np.pi)[None], FIELD, 0.6)


def test_training_improves_the_light_of_the_served_model(trained):
    pipeline = make_pipeline(FIELD.shape, "shuffleresnet", 0.6, models=[str(trained / "my.onnx")])
    assert pipeline.description["models"] == ["my.onnx"]
    assert field_psnr(pipeline.encode("field", FIELD, full_scale=1), FIELD, 0.6) > psnr_of(ShuffleResnet(0.6, 6)) + 1


def test_the_onnx_file_computes_what_torch_does(trained):
    exported = OnnxModel(trained / "my.onnx").run(np.stack([FIELD.real, FIELD.imag], 1))
    assert np.abs(exported - in_torch(TrainingRun.load(trained / "my.pt").network)).max() < 1e-3


def test_a_model_never_serves_a_wider_iris_than_its_own(trained):
    with refused("no_model", "holoserve train --iris 0.7"):
        make_pipeline(FIELD.shape, "shuffleresnet", 0.7, models=[str(trained / "my.onnx")])


def test_broken_models_are_refused(trained, tmp_path):
    model = onnx.load(trained / "my.onnx")
    weights = max(model.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    weights.raw_data = b"\xff" * len(weights.raw_data)
    onnx.save(model, tmp_path / "nan.onnx")
    (tmp_path / "cut.onnx").write_bytes((trained / "my.onnx").read_bytes()[:5000])
    for name, word in [("nan.onnx", "NaN"), ("cut.onnx", "holoserve export"), ("absent.onnx", "absent.onnx")]:
        with refused("bad_model", word):
            OnnxModel(tmp_path / name)
    with refused("bad_file", "holoserve train"):
        TrainingRun.load(tmp_path / "cut.onnx")


@pytest.mark.parametrize("path", sorted(WEIGHTS.glob("iris-*.onnx")), ids=lambda path: path.name)
def test_a_shipped_model_records_its_iris_and_recipe_and_holds_no_source_paths(path):
    assert path.name == f"iris-{OnnxModel(path).facts.iris:.2f}.onnx"
    recipe = json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["recipe"])
    assert Recipe(**recipe) == Recipe("ours", OnnxModel(path).facts.iris, 0, METHODS["ours"].steps)
    assert b".py" not in path.read_bytes()


def test_the_shipped_model_for_real_panels_records_its_recipe_and_holds_no_source_paths():
    path, method = WEIGHTS / "real-panel.onnx", METHODS["panel"]
    recipe = json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["recipe"])
    assert Recipe(**recipe) == Recipe("panel", 0.7, 0, method.steps, stages=method.stages)
    assert b".py" not in path.read_bytes()


def test_a_network_is_trained_through_a_rigs_own_panel_and_then_serves_it(tmp_path):
    typical = '[calibration]\npanel = "typical"'
    rig = write_rig(tmp_path, FIELD.shape, "shuffleresnet", typical)
    command = ["train", "--rig", rig, "--steps", 6, "--batch", 2, "--stages", 2, "-o", tmp_path / "my.pt"]
    assert "from step 0" in run(*command).stdout and "from step 6" in run(*command).stdout
    done = TrainingRun.load(tmp_path / "my.pt")
    assert done.recipe.name == "panel" and done.recipe.panel == pytest.approx((0.3, 0.3, 2 * np.pi, 0, 0), rel=0.01)
    assert done.network.stages() != TrainingRun.start(done.recipe).network.stages()
    assert run("export", tmp_path / "my.pt", "-o", tmp_path / "my.onnx").returncode == 0
    assert read_model(tmp_path / "my.onnx").stages == done.network.stages()
    own = Pipeline(
        load_rig(write_rig(tmp_path, FIELD.shape, "shuffleresnet", f'models = ["my.onnx"]\n{typical}')), "cpu"
    )
    assert own.description["models"] == ["my.onnx"]
    assert modelled_psnr(own, FIELD) > modelled_psnr(own.reconfigured({"encoder": {"name": "dpm"}}), FIELD) + 3


def test_without_a_rig_the_panel_recipe_trains_through_a_spread_of_panels(tmp_path, monkeypatch):
    monkeypatch.setattr("holoserve.models.training.panels.PANELS", 2)
    assert run("train", "--recipe", "panel", "--steps", 3, "--batch", 1, "-o", tmp_path / "my.pt").returncode == 0
    done = TrainingRun.load(tmp_path / "my.pt")
    assert (done.steps_done, done.recipe.panel, len(done.network.stages())) == (3, None, METHODS["panel"].stages)


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SAVE_EVERY_STEPS", 5)
    recipe, batch, calls = Recipe("paper", 0.7, 0, 12, batch=2), trainer._batch, iter(range(7, -99, -1))
    trainer.train(whole := TrainingRun.start(recipe), tmp_path / "whole.pt")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(trainer, "_batch", lambda *arguments: 1 / next(calls) and batch(*arguments))
        trainer.train(TrainingRun.start(recipe), tmp_path / "cut.pt")
    with refused("bad_file", "step 5 of 12"):
        export(tmp_path / "cut.pt", tmp_path / "cut.onnx")
    command = ["train", "--recipe", "paper", "--batch", 2, "-o", tmp_path / "cut.pt", "--steps"]
    assert "steps 12" in run(*command, 99).stderr
    assert "from step 5" in run(*command, 12).stdout
    assert np.abs(in_torch(TrainingRun.load(tmp_path / "cut.pt").network) - in_torch(whole.network)).max() < 1e-3


@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which Windows' torch lacks")
def test_two_processes_under_torchrun_train_one_network_on_a_folder(tmp_path):
    (tmp_path / "pictures/deeper").mkdir(parents=True)
    Image.fromarray(scene(300, 400)).save(tmp_path / "pictures/a.JPG")
    Image.fromarray(scene(40, 90)[..., 0]).save(tmp_path / "pictures/deeper/small.png")
    (tmp_path / "pictures/._a.JPG").write_text("what macOS leaves behind")
    arguments = ["train", tmp_path / "pictures", "--steps", "20", "-o"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        meeting = ["--master-addr", "127.0.0.1", "--master-port", str(probe.getsockname()[1])]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", *meeting]
    on_loopback_cpus = (
        os.environ | {"CUDA_VISIBLE_DEVICES": ""} | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {})
    )
    subprocess.run(
        [*torchrun, "-m", "holoserve.cli", *arguments, tmp_path / "two.pt"], env=on_loopback_cpus, check=True
    )
    assert "20/20" in run(*arguments, tmp_path / "one.pt").stderr
    one, two = TrainingRun.load(tmp_path / "one.pt"), TrainingRun.load(tmp_path / "two.pt")
    assert (two.steps_done, two.recipe.processes, two.recipe.pictures) == (20, 2, 2)
    # The first process sees the same batches in both runs, so the difference is the second one's gradients.
    assert np.abs(in_torch(one.network) - in_torch(two.network)).max() > 1e-3


def test_the_papers_recipe_is_served_like_any_model_at_the_brightness_asked(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SCENES", FEW_SCENES)
    trainer.train(TrainingRun.start(Recipe("paper", 0.7, 0, 300, batch=3)), tmp_path / "paper.pt")
    export(tmp_path / "paper.pt", tmp_path / "paper.onnx")
    field = FIELD[:, :95, :127]
    pipeline = make_pipeline(field.shape, "shuffleresnet", models=[str(tmp_path / "paper.onnx")])
    assert OnnxModel(tmp_path / "paper.onnx").facts.gain > 1.15
    assert field_psnr(pipeline.encode("field", field, full_scale=1), field) > 25


@pytest.mark.parametrize("name", [name for name in METHODS if name != "panel"])  # which is never run in tiles
def test_no_network_looks_further_than_it_says(name):
    network, field = (
        TrainingRun.start(Recipe(name, 0.7, 0, 1)).network.eval(),
        torch.rand(1, 2, 96, 96, requires_grad=True),
    )
    network(field)[..., 44:52, 44:52].sum().backward()
    rows = field.grad.abs().sum((0, 1, 3)).nonzero()
    assert 44 - network.reach_px <= rows.min() < 44 and 52 <= rows.max() < 52 + network.reach_px


@pytest.mark.parametrize(("iris", "name"), [(0.6, "iris-0.60"), (0.62, "iris-0.65"), (1.2, "iris-1.00")])
def test_a_run_from_the_shipped_weights_starts_as_the_shipped_graph(iris, name):
    network = TrainingRun.start(Recipe("ours", iris, 0, 1, from_shipped=True)).network
    shipped = OnnxModel(WEIGHTS / f"{name}.onnx").run(np.stack([FIELD.real, FIELD.imag], 1))
    assert np.abs(in_torch(network) - shipped).max() < 1e-3


def test_training_from_the_shipped_weights_stays_near_them(tmp_path, monkeypatch):
    monkeypatch.setattr("holoserve.models.training.panels.PANELS", 1)
    command = ["train", "--from-shipped", "--steps", 3, "--batch", 1, "-o", tmp_path / "my.pt"]
    assert "Weights ship only" in run(*command, "--recipe", "paper").stderr
    assert "Weights ship only" in run(*command, "--stages", 2).stderr
    assert run(*command, "--recipe", "panel").returncode == 0
    ours = stage_weights(TrainingRun.load(tmp_path / "my.pt").network.stages())
    assert 0 < (ours - stage_weights(read_model(WEIGHTS / "real-panel.onnx").stages)).abs().max() < 0.01


def test_more_steps_extend_a_finished_run_and_improve_it(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "SCENES", FEW_SCENES)
    command = ["train", "--iris", 0.6, "-o", path := shutil.copy(trained / "my.pt", tmp_path)]
    for mistake in ([], ["--steps", STEPS - 1], ["--steps", 2 * STEPS, "--seed", 1]):
        assert "holds a run with" in run(*command, *mistake).stderr
    assert f"from step {STEPS}" in run(*command, "--steps", 3 * STEPS).stdout
    assert f"from step {3 * STEPS}" in run(*command, "--steps", 3 * STEPS).stdout
    before, after = TrainingRun.load(trained / "my.pt"), TrainingRun.load(path)
    assert after.recipe.extended_at == (STEPS,) and psnr_of(after.network) > psnr_of(before.network) + 0.2


def test_the_supervised_share_holds_for_10_of_400_epochs_and_then_decays():
    assert [supervised_share(epoch / 400) for epoch in (0, 10, 11, 12)] == pytest.approx([1, 1, 0.95, 0.9025])


def test_a_model_written_from_the_contract_alone_is_served(tmp_path):
    model = onnx.load(tiny_model(tmp_path / "kinoform.onnx", [("Identity", ["field"], ["light"])]))
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "bare.onnx")
    with refused("bad_model", "holoserve_format"):
        OnnxModel(tmp_path / "bare.onnx")
    wave = np.exp(0.3j * np.indices((61, 703))[1:])
    levels = make_pipeline(wave.shape, "shuffleresnet", 1.2, models=[str(tmp_path / "kinoform.onnx")]).encode(
        "field", wave
    )
    assert field_psnr(levels, wave, 1.2) > 38
    with refused("no_model", "holoserve train --iris 1.2 "):
        make_pipeline(wave.shape, "shuffleresnet", 1.2)
