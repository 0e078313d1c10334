"""Shaped beams, and patterns that add up."""

import numpy as np
import pytest
from helpers import pipeline_of, refused, run
from physics import light_of
from spot_light import far_picture, grid, powers, spread_of, with_crosstalk

from holoserve.pipeline import Rig
from holoserve.pipeline.sections import Pattern

SHAPE = (1, 192, 256)
Y, X = np.ogrid[-95.5:96, -127.5:128]
BEAM_MM = 1.3
BEAM = np.exp(-(X**2 + Y**2) / (BEAM_MM / 2 / 8e-3) ** 2)
ANGLES = np.linspace(-0.3, 0.3, 151)  # a fifth of a spot's width apart, so that speckle would show
DOWN, ACROSS = np.meshgrid(ANGLES, ANGLES, indexing="ij")
RADIUS, ALONG, BESIDE = np.hypot(DOWN, ACROSS), ACROSS * 0.75**0.5 + DOWN / 2, DOWN * 0.75**0.5 - ACROSS / 2


@pytest.fixture(scope="module")
def ideal():
    return pipeline_of(SHAPE)


def levels_for(pipeline, name, **settings):
    return pipeline.encode("phase", pipeline.pattern(Pattern(name, **settings)).array)[0]


@pytest.mark.parametrize(
    ("name", "settings", "inside"),
    [
        ("flat_top", {"size_deg": 0.3}, np.maximum(abs(ACROSS), abs(DOWN)) <= 0.15),
        ("flat_top", {"size_deg": 0.4, "height_deg": 0.2, "turn_deg": 30}, (abs(ALONG) <= 0.2) & (abs(BESIDE) <= 0.1)),
        ("disc", {"size_deg": 0.3}, RADIUS <= 0.15),
        ("ring", {"size_deg": 0.35, "thickness_deg": 0.12}, abs(RADIUS - 0.175) <= 0.06),
    ],
)
def test_an_area_is_flat_and_has_most_of_a_gaussian_beam(name, settings, inside, ideal):
    seen = far_picture(BEAM * light_of(levels_for(ideal, name, beam_mm=BEAM_MM, **settings)), ANGLES, ANGLES)[inside]
    assert spread_of(seen) < 0.02 and seen.min() > 0.85 * seen.mean() and seen.sum() > 0.75


@pytest.mark.parametrize("name", ["line", "ring"])
def test_a_thin_shape_is_even_along_its_ridge(name, ideal):
    light = BEAM * light_of(levels_for(ideal, name, size_deg=0.4, turn_deg=30, beam_mm=BEAM_MM))
    along = np.linspace(-1, 1, 300)
    ridge, off = (np.exp(1j * np.pi * along), RADIUS - 0.2) if name == "ring" else (along * 1j ** (1 / 3), BESIDE)
    assert spread_of(powers(light, 0.2 * np.c_[ridge.real, ridge.imag])) < 0.02
    assert far_picture(light, ANGLES, ANGLES)[abs(off) < 0.03].sum() > 0.75


def test_a_flat_top_beside_the_zero_order_makes_up_for_crosstalk(ideal):
    def spread_with(pipeline):
        levels = levels_for(pipeline, "flat_top+grating", size_deg=0.3, period_px=5, angle_deg=45, beam_mm=BEAM_MM)
        light = with_crosstalk(levels * np.pi / 128, 0.3, 0.3, 4) * np.kron(BEAM, np.ones((4, 4)))
        return spread_of(powers(light, grid(20, 0.015, [np.degrees(0.065 / 5 * 0.5**0.5)] * 2), samples=4))

    assert spread_with(pipeline_of(SHAPE, calibration={"crosstalk_rms_px": [[0.3, 0.3]]})) < 0.03
    assert spread_with(ideal) > 0.03


def test_patterns_add_up_on_the_command_line(address, client):
    def shown(*words):
        assert run("pattern", *words, "--connect", address).returncode == 0
        return light_of(client.snapshot())

    parts = ["vortex", "--charge", 3], ["grating", "--period-px", 9], ["lens", "--dioptres", 2]
    together = shown("Vortex+grating+lens", *(word for part in parts for word in part[1:]))
    assert abs(np.mean(together.conj() * np.prod([shown(*part) for part in parts], 0), (1, 2))).min() > 0.999
    assert "has no --noll" in run("pattern", "vortex+lens", "--noll", 5, "--connect", address).stderr


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("lens+dots", {}, ["add up"]),
        ("lens+lens", {}, ["once"]),
        ("disc+ring", {"beam_mm": 1}, ["one shape"]),
        ("lens+", {}, ["no pattern", "flat_top"]),
        ("disc", {}, ["beam_mm"]),
        ("disc", {"beam_mm": 1, "size_deg": 0.01}, ["from 0.0", "degrees across"]),
        ("ring", {"beam_mm": 1, "thickness_deg": 0.2}, ["thickness_deg"]),
        ("lens+grating", {"period_px": 2.2, "dioptres": 5}, ["alias"]),
        ("line+grating", {"period_px": 2.2, "beam_mm": 1, "size_deg": 0.5}, ["alias"]),
    ],
)
def test_what_cannot_be_made_is_refused(name, settings, words, client):
    with refused("bad_request", *words):
        client.show_pattern(name, **settings)


def test_the_idle_pattern_may_be_a_sum():
    assert Rig().merged(idle={"name": "vortex+grating"}).idle.names == ["vortex", "grating"]
    with refused("bad_rig", "add up"):
        Rig().merged(idle={"name": "black+grating"})
