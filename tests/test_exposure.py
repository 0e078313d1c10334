import numpy as np
import pytest
import torch
from helpers import ENCODERS, make_pipeline
from physics import behind_iris, far_intensity, field_of, light_of, scene, text

from holoserve.models.exposure import SmoothExposure

pytestmark = pytest.mark.usefixtures("each_backend")

SHAPE = (3, 192, 256)
PHOTO = field_of(scene(192, 256))


def render(pipeline, field, full_scale, stream=None):
    levels = torch.empty((1, *pipeline.rig.shape), dtype=torch.uint8, device=pipeline.backend.device)
    rendered = pipeline.render(pipeline.check("field", field, full_scale=full_scale), levels, stream)
    return rendered.full_scale, levels[0].cpu().numpy()


def smoothly(fields):
    pipeline, stream = make_pipeline(SHAPE), SmoothExposure()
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
    pipeline, stream = make_pipeline((3, 384, 512) if far else SHAPE, name, layout="paper"), SmoothExposure()
    rest = []
    for field in [PHOTO, *[with_speck(PHOTO)] * 5]:
        levels = render(pipeline, field, "smooth", stream)[1]
        light = far_intensity(levels)[:, 96:288, 128:384] if far else np.abs(behind_iris(light_of(levels))) ** 2
        rest.append(light[:, 60:-8, 60:-8].mean())
    assert np.abs(np.divide(rest[1:], rest[:-1]) - 1).max() <= 0.02


def test_smooth_gives_way_to_a_lasting_speck_and_recovers():
    used = smoothly([PHOTO, *[with_speck(PHOTO)] * 100, *[PHOTO] * 500])
    assert used[100] > 2 * used[0] and used[-1] == pytest.approx(used[0])


@pytest.mark.parametrize("frames", [10, 600])
def test_smooth_follows_a_fade_in_and_does_not_amplify_a_fade_out(frames):
    shares = [*np.linspace(0, 1, 30), *[1] * 60, *np.linspace(1, 0.01, frames), *[0.01] * 100]
    used, steady = smoothly(PHOTO * share for share in shares), smoothly([PHOTO])[0]
    assert used[29] > 0.75 * steady and used[89] == pytest.approx(steady)
    assert used[89:].min() > 0.94 * steady
