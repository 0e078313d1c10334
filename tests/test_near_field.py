"""Double phase and ShuffleResnet, judged by the light behind the iris."""

import numpy as np
import pytest
from helpers import idle_levels, make_pipeline
from physics import (
    amplitude_of,
    behind_iris,
    field_of,
    field_psnr,
    level_distance,
    light_of,
    psnr,
    scene,
    seen,
    text,
    textbook_double_phase,
)

pytestmark = pytest.mark.usefixtures("each_backend")

SHAPE = (3, 192, 256)
NEAR = ["dpm", "shuffleresnet"]
Y, X = np.ogrid[-96:96, -128:128]
LENS = np.exp(1j * (0.2 * X + 0.1 * Y - 9e-4 * (X**2 + Y**2)))
FIELDS = {
    "photo": field_of(scene(192, 256)),
    "curved": field_of(scene(192, 256, 1), -30) * LENS,
    "text": field_of(text(192, 256), 5),
}


def test_outside_the_dark_double_phase_is_the_textbook_formula_within_one_level():
    random = np.random.default_rng(0)
    field = random.uniform(0.16, 1.2, (1, 301, 403)) * np.exp(2j * np.pi * random.random((1, 301, 403)))
    levels, expected = make_pipeline(field.shape).encode("field", field, full_scale=1), textbook_double_phase(field)
    constant = np.angle(np.sum(light_of(levels) / light_of(expected)))
    assert level_distance(levels, textbook_double_phase(field * np.exp(1j * constant))).max() <= 1


@pytest.mark.parametrize("name", FIELDS)
def test_shuffleresnet_beats_double_phase_by_8_db_at_equal_brightness(name):
    field = FIELDS[name] * 1.1
    levels = make_pipeline(SHAPE, "shuffleresnet").encode("field", field, full_scale=1)
    assert field_psnr(levels, field) > field_psnr(textbook_double_phase(field), field) + 8


@pytest.mark.parametrize("iris", [0.3, 0.5, 0.58, 0.75, 0.87, 1.0])
def test_a_shipped_model_serves_every_iris(iris):
    field = FIELDS["photo"][1:2]
    pipeline = make_pipeline(field.shape, "shuffleresnet", iris)
    levels = pipeline.encode("field", field, full_scale=1)
    assert field_psnr(levels, field, iris) > field_psnr(textbook_double_phase(field), field, iris) + 5
    assert field_psnr(pipeline.encode("field", 0 * field), 0 * field, iris) > 50


def test_each_colour_gets_the_model_for_its_own_iris():
    models = make_pipeline(SHAPE, "shuffleresnet").description["models"]
    assert models == ["iris-0.50.onnx", "iris-0.65.onnx", "iris-0.70.onnx"]


@pytest.mark.parametrize("name", NEAR)
@pytest.mark.parametrize("shape", [(1, 101, 67), (3, 67, 131)])
def test_odd_panels_show_the_field(name, shape):
    field = field_of(scene(*shape[1:]))[: shape[0]]
    assert field_psnr(make_pipeline(shape, name).encode("field", field, full_scale=1), field) > 25


@pytest.mark.parametrize("name", NEAR)
def test_refinement_improves_the_light(name):
    field = FIELDS["text"]
    plain, refined = (make_pipeline(SHAPE, name, refine=n).encode("field", field, full_scale=1) for n in (0, 4))
    assert field_psnr(refined, field) > field_psnr(plain, field) + 1.5


@pytest.mark.parametrize("name", NEAR)
@pytest.mark.parametrize("refine", [0, 2])
def test_black_is_black(name, refine):
    pipeline = make_pipeline(SHAPE, name, refine=refine)
    frames = [("field", np.zeros(SHAPE, complex)), ("image", np.zeros((50, 50, 3), np.uint8))]
    for levels in [idle_levels(pipeline), *(pipeline.encode(*frame) for frame in frames)]:
        assert np.mean(np.abs(behind_iris(light_of(levels))) ** 2) < 1e-4


@pytest.mark.parametrize("name", NEAR)
def test_the_dark_around_text_stays_dark(name):
    assert np.mean(seen(make_pipeline(SHAPE, name).encode("image", text(192, 256)), 10)[:, 150:] ** 2) < 2e-3


@pytest.mark.parametrize("name", NEAR)
def test_the_constant_phase_goes_mid_stroke(name):
    pipeline = make_pipeline(SHAPE, name)
    first, turned = (pipeline.encode("field", FIELDS["photo"] * np.exp(1j * phase)) for phase in (0, 2.5))
    assert np.mean(level_distance(first, turned) > 1) < 1e-3
    assert np.abs(np.angle(-light_of(first).mean(axis=(1, 2)))).max() < 0.05


def test_a_field_with_no_mean_phase_does_not_flicker():
    pipeline = make_pipeline(SHAPE)
    first, second = (
        pipeline.encode("field", (0.5 * np.exp(0.5j * X) + 0 * FIELDS["photo"] + d), full_scale=1)
        for d in (1e-3, -1e-3)
    )
    assert level_distance(first, second).max() <= 3


@pytest.mark.parametrize("name", NEAR)
@pytest.mark.parametrize("distance_mm", [None, -6, 0])
def test_a_picture_comes_into_focus_at_its_distance_and_brightness(name, distance_mm):
    picture, focus_mm = scene(192, 256), 10 if distance_mm is None else distance_mm
    levels = make_pipeline(SHAPE, name).encode("image", picture, distance_mm=distance_mm)
    wanted, centre = np.abs(behind_iris(amplitude_of(picture))), np.s_[:, 48:-48, 48:-48]
    focused, blurred = (psnr(seen(levels, z)[centre], wanted[centre]) for z in (focus_mm, focus_mm + 5))
    assert focused > 36 and focused > blurred + 6
