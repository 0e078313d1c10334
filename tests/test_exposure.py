import numpy as np
import pytest
import torch
from helpers import ENCODERS, make_pipeline
from physics import amplitude_of, behind_iris, far_intensity, field_of, light_of, scene, seen, text

from holoserve.pipeline.frames import Stream

pytestmark = pytest.mark.usefixtures("each_backend")

SHAPE = (3, 192, 256)
PHOTO = field_of(scene(192, 256))
CORNER = PHOTO[:1, :64, :64]  # for long streams


def render(pipeline, field, full_scale, stream=None, kind="field"):
    levels = torch.empty((1, *pipeline.rig.shape), dtype=torch.uint8, device=pipeline.backend.device)
    rendered = pipeline.render(pipeline.check(kind, field, full_scale=full_scale), levels, stream)
    return rendered.full_scale, levels[0].cpu().numpy()


def smoothly(fields):
    pipeline, stream = make_pipeline(CORNER.shape), Stream()
    return np.array([render(pipeline, field, "smooth", stream)[0] for field in fields])


def with_speck(field):
    changed = field.copy()
    changed[:, 20:26, 20:26] = 20
    return changed


@pytest.mark.parametrize("field", [PHOTO, field_of(text(192, 256), 5)])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_auto_is_brighter_than_the_peak_allows_and_clips_little(field, unit):
    amplitude = np.abs(field)
    used = render(make_pipeline(SHAPE), field * unit, "auto")[0] / unit
    assert used < 0.95 * amplitude.max()
    assert np.sum((amplitude - used).clip(0) ** 2) < 1e-3 * np.sum(amplitude**2)


def test_auto_finds_a_single_point():
    field = np.zeros(SHAPE, np.complex64)
    field[2, 77, 131] = 3j
    assert render(make_pipeline(SHAPE), field, "auto")[0] == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("name", ENCODERS)
def test_auto_gives_the_same_bytes_for_the_same_frame(name):
    pipeline = make_pipeline(SHAPE, name)
    first, _, again = (
        pipeline.encode("image", one, full_scale="auto") for one in (scene(90, 99), text(99, 90), scene(90, 99))
    )
    assert (first == again).all()


@pytest.mark.parametrize("name", ENCODERS)
def test_smooth_lets_a_new_speck_change_the_rest_by_at_most_2_percent_a_frame(name):
    far = name == "orap"
    pipeline, stream = make_pipeline((3, 384, 512) if far else SHAPE, name, layout="paper"), Stream()
    rest = []
    for field in [PHOTO, *[with_speck(PHOTO)] * 5]:
        levels = render(pipeline, field, "smooth", stream)[1]
        light = far_intensity(levels)[:, 96:288, 128:384] if far else np.abs(behind_iris(light_of(levels))) ** 2
        rest.append(light[:, 60:-8, 60:-8].mean())
    assert np.abs(np.divide(rest[1:], rest[:-1]) - 1).max() <= 0.02


def test_smooth_gives_way_to_a_lasting_speck_and_recovers():
    used = smoothly([CORNER, *[with_speck(CORNER)] * 100, *[CORNER] * 500])
    assert used[100] > 2 * used[0] and used[-1] == pytest.approx(used[0])


@pytest.mark.parametrize("frames", [10, 600])
def test_smooth_follows_a_fade_in_and_does_not_amplify_a_fade_out(frames):
    shares = [*np.linspace(0, 1, 30), *[1] * 60, *np.linspace(1, 0.01, frames), *[0.01] * 100]
    used, steady = smoothly(CORNER * share for share in shares), smoothly([CORNER])[0]
    assert used[29] > 0.75 * steady and used[89] == pytest.approx(steady)
    assert used[89:].min() > 0.94 * steady


@pytest.mark.parametrize("name", ["dpm", "orap"])
def test_smooth_follows_a_lone_spot_that_brightens_at_once(name):
    pipeline = make_pipeline((1, 384, 512) if name == "orap" else (1, 192, 256), name, layout="paper")
    radius = np.hypot(*np.ogrid[-70:122, -99:157])[None]
    for spot in (radius < 1, radius < 20, np.exp(-((radius / 3) ** 2)), np.exp(-((radius / 15) ** 2)) + 3e-3):
        stream = Stream()
        before, after = (render(pipeline, spot * gain + 0j, "smooth", stream)[0] for gain in (1, 10))
        assert 8 < after / before < 10.1  # as for a whole scene, its top twentieth is left to follow


def test_smooth_still_shields_a_sparse_scene_from_a_speck():
    pipeline, stream, letters = make_pipeline(SHAPE), Stream(), amplitude_of(text(192, 256)) + 0j
    assert np.mean(letters.real > 0.1) < 0.05
    before, after = (render(pipeline, field, "smooth", stream)[0] for field in (letters, with_speck(letters)))
    assert after / before < 1.01


@pytest.mark.parametrize("name", ["dpm", "orap"])
@pytest.mark.parametrize("full_scale", ["auto", "smooth"])
def test_a_near_black_picture_is_not_amplified_and_white_dots_are(name, full_scale):
    pipeline, stream = make_pipeline((1, 96, 128), name, layout="paper"), Stream()

    def shown(picture):
        """The share of the laser in it."""
        levels = render(pipeline, picture, full_scale, stream, "image")[1]
        return far_intensity(levels)[0, 24:72, 32:96].sum() if name == "orap" else np.mean(seen(levels, 10) ** 2)

    dots = np.zeros((960, 1280), np.uint8)
    dots[500, 700] = 255
    assert name != "orap" or shown(dots) > 0.7
    assert (black := shown(0 * dots)) < 1e-3
    for picture in (np.ones_like(dots), np.maximum(dots, 1), np.full_like(dots, 20), dots // 50):
        assert shown(picture) < 1.4 * np.mean(amplitude_of(picture) ** 2) + black + 1e-4  # with its speckle
    assert shown(np.full_like(dots, 100)) > 0.65
