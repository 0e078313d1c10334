"""Focal stacks, complex fields, scores of RGB-D and of your own models, and exporting any module."""

import json
import shutil

import numpy as np
import pytest
import torch
from helpers import make_pipeline, pipeline_of, refused, run, write_rig
from physics import behind_iris, field_of, light_of, psnr, random_levels, scene, travel
from PIL import Image
from torch import nn

from holoserve.models.networks.onnx_model import WEIGHTS
from holoserve.models.training.export import export_encoder
from holoserve.pipeline.reconstruction import complex_field, focal_stack

SHAPE = (1, 96, 128)
GREY, INSIDE = scene(*SHAPE[1:])[..., 1], np.s_[..., 24:-24, 24:-24]
DEPTH_MM = np.where(np.indices(SHAPE[1:])[1] < 64, 4, 12).astype(np.float32)


def test_the_complex_field_is_the_one_that_was_sent_and_that_plain_physics_gives():
    field, pipeline = field_of(scene(*SHAPE[1:])), pipeline_of((3, *SHAPE[1:]), "shuffleresnet", slm={"flip_x": True})
    levels = pipeline.encode("field", field, full_scale=1)
    for focus_mm, meant, least_db in [
        (0, behind_iris(field), 38),
        (5, travel(behind_iris(light_of(levels[..., ::-1])), 5), 45),
    ]:
        ours, meant = complex_field(pipeline, levels, focus_mm).numpy()[INSIDE], meant[INSIDE]
        constants = np.exp(1j * np.angle((ours.conj() * meant).sum((1, 2), keepdims=True)))
        assert psnr(ours * constants, meant) > least_db


def test_a_stack_through_a_real_panel_is_what_the_simulator_shows():
    pipeline = pipeline_of(SHAPE, calibration={"panel": "typical"})
    levels = pipeline.encode("image", GREY)
    for plane, focus_mm in zip(focal_stack(pipeline, levels, (-3, 10)), (-3, 10), strict=True):
        assert torch.allclose(plane, pipeline.simulator(levels, focus_mm).intensity, atol=1e-5)
    with refused("wrong_shape", "(1, 96, 128)"):
        complex_field(pipeline, levels[0])
    with refused("out_of_range", "255"):
        complex_field(pipeline, levels.astype(int) + 256)
    with refused("out_of_range", "nan"):
        complex_field(pipeline, levels, np.nan)


def test_the_far_field_of_a_grating_is_one_spot_under_the_pixels_envelope():
    pipeline, levels = make_pipeline(SHAPE, "orap"), (np.indices(SHAPE)[2] * 32).astype(np.uint8)
    power = complex_field(pipeline, levels).abs().square() / levels.size
    assert float(power[0, 48, 64 + 16]) == pytest.approx(np.sinc(1 / 8) ** 2, abs=1e-3) == float(power.sum())
    with refused("bad_request", "far field"):
        next(focal_stack(pipeline, levels, [10]))


def test_each_half_of_a_scene_is_sharpest_at_its_own_depth_in_a_stack(tmp_path):
    bars = np.where(np.indices(SHAPE[1:]).sum(0) % 12 < 4, 255, 0).astype(np.uint8)
    np.save(tmp_path / "levels.npy", make_pipeline(SHAPE).encode("image", bars, depth_mm=DEPTH_MM))
    command = ["simulate", tmp_path / "levels.npy", "--rig", write_rig(tmp_path, SHAPE), "--stack", 2, 14]
    assert run(*command, 7, "-o", tmp_path / "stack.npy").returncode == 0
    stack = np.load(tmp_path / "stack.npy")
    for half, plane in ((np.s_[24:-24, 16:44], 1), (np.s_[24:-24, 84:112], 5)):
        assert np.argmax([np.corrcoef(one[0][half].ravel(), bars[half].ravel())[0, 1] for one in stack]) == plane
    assert run(*command, 3, "-o", tmp_path / "stack").returncode == 0
    assert sorted(path.name for path in (tmp_path / "stack").glob("0*")) == [
        "000_2mm.png",
        "001_8mm.png",
        "002_14mm.png",
    ]
    assert run(*command[:4], "--distance-mm", 8, "-o", tmp_path / "one.png").returncode == 0
    assert np.array_equal(Image.open(tmp_path / "one.png"), Image.open(tmp_path / "stack/001_8mm.png"))
    assert "count from 1" in run(*command, 2.5, "-o", tmp_path / "stack").stderr
    assert "Name a folder" in run(*command, 3, "-o", tmp_path / "stack.png").stderr


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "scenes/depth").mkdir(parents=True)
    Image.fromarray(GREY).save(tmp_path / "scenes/a.png")
    holed = np.where(random_levels(SHAPE)[0] < 3, np.nan, DEPTH_MM)
    np.save(tmp_path / "scenes/depth/a.npy", holed)
    return tmp_path / "scenes"


def evaluated(scenes, *arguments, more=""):
    folder = scenes.parent
    result = run("evaluate", scenes, "--rig", write_rig(folder, SHAPE, more=more), "-o", folder / "out", *arguments)
    assert result.returncode == 0, result.stderr
    means = json.loads((folder / "out/results.json").read_text())["means"]
    return {name: scores["intensity_psnr_db"] for name, scores in means.items()}, result.stdout


def test_rgbd_is_scored_at_each_pixels_depth_with_your_own_models_beside_the_shipped_one(scenes, tmp_path):
    shutil.copy(WEIGHTS / "iris-0.70.onnx", tmp_path / "same.onnx")
    shutil.copy(WEIGHTS / "iris-1.00.onnx", tmp_path / "wide.onnx")
    options = ["--depth", scenes / "depth", "--model", tmp_path / "same.onnx"]
    scores, said = evaluated(scenes, *options, more='models = ["wide.onnx"]')
    assert scores["own: same.onnx"] == scores["shuffleresnet"] != scores["own: wide.onnx"]
    assert "| own: wide.onnx " in said and "'same.onnx' gains +0.0 dB" in said and "which is ideal" in said
    one_layer, _ = evaluated(scenes, *options[:2], more="layers = 1")
    assert scores["the iris alone"] > scores["shuffleresnet"] > one_layer["shuffleresnet"] + 3
    assert "0 depth maps named like a.png" in run("evaluate", scenes, "--depth", tmp_path, cwd=tmp_path).stderr
    assert "--depth-range needs --depth" in run("evaluate", scenes, "--depth-range", 1, 2, cwd=tmp_path).stderr


def test_scores_go_through_the_rigs_panel(scenes):
    scores, said = evaluated(scenes, more='[calibration]\npanel = "typical"')
    assert "which is typical" in said
    # Crosstalk ruins a checkerboard, and the encoders know of it.
    assert scores["shuffleresnet"] > scores["dpm"] > scores["textbook double phase"] + 5
    command = ["evaluate", scenes, "--rig", scenes.parent / "rig.toml", "--model", WEIGHTS / "iris-0.70.onnx"]
    assert "not for this rig's panel" in run(*command, cwd=scenes.parent).stderr


def phase_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 6, 4, 2, 1), nn.BatchNorm2d(6), nn.Dropout(), nn.GELU(), nn.Conv2d(6, 4, 3, padding=1)
    network = nn.Sequential(*layers, nn.PixelShuffle(2)).double()
    network[4].weight.data *= 20
    return network


def test_any_module_is_exported_in_one_call_and_served_in_tiles(tmp_path):
    network = phase_network()
    export_encoder(network, tmp_path / "mine.onnx", iris=0.7, multiple=2, reach_px=4)
    assert network.training and network[0].weight.dtype == torch.float64
    field = scene(300, 520)[None, ..., 1] / 255 + 0j
    levels = make_pipeline(field.shape, "shuffleresnet", models=[str(tmp_path / "mine.onnx")]).encode(
        "field", field, full_scale=1
    )
    radians = network.eval()(torch.from_numpy(np.stack([field.real, field.imag], 1))).detach().numpy()[0]
    assert radians.std() > 0.3 and abs(np.mean(light_of(levels) * np.exp(-1j * radians))) > 0.9999


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, field):
        return self.function(field)


@pytest.mark.parametrize(
    ("module", "options", "words"),
    [
        (phase_network(), {}, "give `multiple`"),
        (phase_network(), {"multiple": 2, "reach_px": 1}, "Raise `reach_px`"),
        (nn.Conv2d(3, 2, 1), {}, "it fails on a field"),
        (nn.Identity(), {"iris": -1}, "iris"),
        (Applying(lambda field: field + torch.rand_like(field)), {}, "other light"),
        (Applying(lambda field: field * (1 if field.mean() > 0 else -1)), {}, "torch can't write it"),
    ],
)
def test_a_module_that_would_give_wrong_light_is_not_exported(module, options, words, tmp_path):
    with refused("bad_model", words):
        export_encoder(module, tmp_path / "mine.onnx", **{"iris": 0.7} | options)
    assert not list(tmp_path.iterdir())
