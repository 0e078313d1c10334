"""From `holoserve train` to a served model."""

import numpy as np
import onnx
import pytest
import torch
from helpers import ROOT, make_pipeline, refused, run
from physics import field_of, field_psnr, scene

from holoserve.models.network import ShuffleResnet
from holoserve.models.onnx_model import OnnxModel
from holoserve.models.training.checkpoint import load_checkpoint

FIELD = field_of(scene(96, 128))[1:2]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    assert run("train", "--iris", 0.6, "--steps", 300, "-o", folder / "my.pt").returncode == 0
    assert run("export", folder / "my.pt", "-o", folder / "my.onnx").returncode == 0
    return folder


def in_torch(network):
    with torch.no_grad():
        return network(torch.view_as_real(torch.from_numpy(FIELD)).permute(0, 3, 1, 2)).numpy()


def test_training_improves_the_light_of_the_served_model(trained):
    real, imaginary = in_torch(ShuffleResnet(0.6))[0]
    untrained = np.rint(np.arctan2(imaginary, real) * 128 / np.pi)[None]
    pipeline = make_pipeline(FIELD.shape, "shuffleresnet", 0.6, models=[str(trained / "my.onnx")])
    assert pipeline.description["models"] == ["my.onnx"]
    assert field_psnr(pipeline.encode("field", FIELD, full_scale=1), FIELD, 0.6) > field_psnr(untrained, FIELD, 0.6) + 1


def test_the_onnx_file_computes_what_torch_does(trained):
    exported = OnnxModel(trained / "my.onnx").run(np.stack([FIELD.real, FIELD.imag], 1))
    assert np.abs(exported - in_torch(load_checkpoint(trained / "my.pt")[1])).max() < 1e-3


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
        load_checkpoint(tmp_path / "cut.onnx")


@pytest.mark.parametrize("path", sorted((ROOT / "models/weights").glob("*.onnx")), ids=lambda path: path.name)
def test_a_shipped_model_is_named_for_its_iris_and_holds_no_source_paths(path):
    assert path.name == f"iris-{OnnxModel(path).facts.iris:.2f}.onnx"
    assert b".py" not in path.read_bytes()
