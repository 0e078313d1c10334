import numpy as np
import pytest
from helpers import make_pipeline
from physics import level_distance, scene, seen

PICTURE = scene(96, 128)


def brightness(lasers, picture):
    return seen(make_pipeline((lasers, 96, 128)).encode("image", picture, distance_mm=0), 0) ** 2


@pytest.mark.parametrize(
    "same", [PICTURE / 255, PICTURE.astype(np.uint16) * 257, np.dstack([PICTURE, np.full((96, 128), 255, np.uint8)])]
)
def test_every_dtype_gives_the_same_light(same):
    pipeline = make_pipeline((3, 96, 128))
    assert level_distance(pipeline.encode("image", same), pipeline.encode("image", PICTURE)).max() <= 1


@pytest.mark.parametrize(
    ("lasers", "pixel", "expected"),
    [
        (3, [188, 0, 255], [0.503, 0, 1]),
        (3, [188], [0.503] * 3),
        (1, [0, 255, 0], [0.715]),
        (3, [255, 255, 188, 51], [0.2, 0.2, 0.1]),
    ],
)
def test_colour_grey_luminance_and_alpha(lasers, pixel, expected):
    light = brightness(lasers, np.full((96, 128, len(pixel)), pixel, np.uint8))
    assert light[:, 20:-20, 20:-20].mean(axis=(1, 2)) == pytest.approx(expected, abs=0.015)


def test_a_picture_is_fitted_and_centred_with_its_aspect():
    lit = brightness(1, np.full((400, 200), 255, np.uint8))[0] > 0.3
    assert lit[4:-4, 41:87].all() and not lit[:, :38].any() and not lit[:, 90:].any()


def test_shrinking_averages_light_not_codes():
    stripes = np.tile(np.uint8([0, 255]), (384, 256))
    assert brightness(1, stripes)[0, 20:-20, 20:-20].mean() == pytest.approx(0.5, abs=0.02)
