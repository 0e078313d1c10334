"""The window's quick light, against the plain simulation and against where physics puts it."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import pipeline_of, rig_of
from physics import random_levels, scene

from holoserve.calibration.bench import Bench
from holoserve.cli.window.feed import period_s
from holoserve.cli.window.panes import IRIS_INK, Lit
from holoserve.cli.window.view import View
from holoserve.pipeline.calibrations import Calibrations
from holoserve.pipeline.preview import WHOLE, Plane, Preview, as_picture
from holoserve.pipeline.simulation import Simulator

ROWS, COLUMNS = 60, 96
SHAPE = 3, ROWS, COLUMNS
TYPICAL = {"calibration": {"panel": "typical"}}
CROOKED = {"steering": {"x_deg": 0.5, "y_deg": -0.3}, "slm": {"flip_x": True}, "colour": {"focus_dioptres": [1, 0, 2]}}


def simulator_of(shape=SHAPE, **sections):
    rig = rig_of(shape, **sections)
    return Simulator(rig.beams, Calibrations().panels(rig), None, rig.flipped_axes, 0.8)


def measured():
    plain, random = simulator_of(**TYPICAL | CROOKED), lambda: torch.rand(ROWS, COLUMNS)
    faults = {"profile": random(), "aberration": random(), "unmodulated": random() * 0.2j}
    panels = [replace(one, beam=replace(one.beam, iris_centre=(0.05, -0.1)), **faults) for one in plain.panels]
    return replace(plain, panels=panels)


def on_bench():
    plain = simulator_of()
    return replace(plain, panels=Bench(SHAPE[1:], [638, 520, 450], 256, 0).seen_along(plain.beams))


@pytest.mark.parametrize(
    "make", [simulator_of, lambda: simulator_of(**CROOKED), lambda: simulator_of(**TYPICAL), measured, on_bench]
)
def test_each_pixel_of_the_near_field_gets_the_light_that_falls_on_it(make):
    """Random levels fill the iris, so a preview that left out fine detail would be dark."""
    simulator, cycle = make(), np.stack([random_levels(SHAPE, seed) for seed in range(2)])
    preview = Preview(simulator, SHAPE[1:])
    for focus_mm in (3, -1):
        exact, seen = simulator(cycle, focus_mm), preview.near_field(cycle, focus_mm)
        binned = exact.intensity.view(3, 15, 4, 24, 4).mean((2, 4)).numpy()
        assert seen.averaged(WHOLE, (15, 24)) / seen.white == pytest.approx(binned, rel=2e-3, abs=2e-4)
        assert seen.efficiency == pytest.approx(exact.efficiency, rel=1e-3)


def test_light_is_shaded_as_srgb():
    light = np.array([[[np.nan, -1, 0, 0.0003, 0.2159, 1, 1e30]]], np.float32) * 4
    assert as_picture(light, 4).tolist() == [[[code] * 3 for code in (0, 0, 0, 1, 128, 255, 255)]]


def test_pixels_share_the_samples_that_they_cut():
    plane = Plane(np.array([[3, 6, 12]], np.float32), (0.5, 1 / 6), (1, 1 / 3))
    assert plane.averaged(WHOLE, (1, 2))[0] == pytest.approx([4, 10])
    assert plane.averaged(((0, 2 / 3), (1, 2 / 3)), (1, 4))[0] == pytest.approx([12, 12, 0, 0])


@pytest.mark.parametrize("sections", [{}, TYPICAL])
def test_a_grating_lands_at_its_angle_in_each_colour_and_the_iris_follows_the_steering(sections):
    simulator = simulator_of(steering={"x_deg": 0.4, "y_deg": 0.2}, optics={"iris": 0.5}, **sections)
    y, x = np.indices(SHAPE[1:])
    cycle = np.broadcast_to(np.rint(256 * (x / 8 - y / 12)).astype(int) % 256, (1, *SHAPE)).astype(np.uint8)
    preview, widest_sine = Preview(simulator, SHAPE[1:]), 0.45 / 16
    light = preview.far_field(cycle).averaged(WHOLE, (400, 400))
    for plane, wavelength_um in zip(light, (0.638, 0.52, 0.45), strict=True):
        bright = np.argwhere(plane > 0.5 * plane.max()).mean(0) + 0.5
        sines = np.array([-1 / 12, 1 / 8]) * wavelength_um / 8
        assert bright == pytest.approx(200 + 200 * sines / widest_sine, abs=4)
        assert 0.75 < plane.mean() < 0.97  # all of the laser, less the pixel's envelope
    spectrum = np.asarray(Lit.of(cycle, preview, "spectrum", 0).pane(View((400, 400))).image)
    centre = 200 + 200 * np.sin(np.radians([0.2, 0.4])) / widest_sine
    ring = np.argwhere((spectrum == IRIS_INK).all(-1))
    radii = np.hypot(*(ring[np.hypot(*(ring - 200).T) > 12] - centre).T)
    assert len(radii) > 400 and radii == pytest.approx(100, abs=2)


def test_oraps_far_field_is_the_simulators():
    pipeline = pipeline_of((3, 96, 96), "orap", encoder={"start": "smooth"})
    levels = pipeline.encode("image", scene(96, 96))
    exact, seen = pipeline.simulator(levels), Preview(pipeline.simulator, (96, 96)).far_field(levels[None])
    light, binned = seen.averaged(WHOLE, (12, 12)) / seen.white, exact.intensity.view(3, 12, 8, 12, 8).mean((2, 4))
    assert seen.efficiency == pytest.approx(exact.efficiency, rel=1e-3)
    assert np.corrcoef(light.ravel(), binned.ravel())[0, 1] > 0.98
    assert light.mean((1, 2)) == pytest.approx(binned.mean((1, 2)).numpy(), rel=0.05)


def test_zooming_keeps_the_place_under_the_pointer_and_ends_at_whole_pixels():
    def under_pointer(view):
        (corner, size), shape = view.framed((1080, 1920))
        return (np.add(corner, np.multiply(size, 0.5 + np.divide((50, -120), shape))) * (1080, 1920)).tolist()

    view = start = View((372, 582))
    for _ in range(12):
        view = view.zoomed((1080, 1920), True, (50, -120))
    assert under_pointer(view) == pytest.approx(under_pointer(start), abs=2)
    assert view.scale((1080, 1920)) == 39 and view.panned((1080, 1920), (-1e6, -1e6)).framed((1080, 1920))[0][0] == (
        0,
        0,
    )


def test_the_window_keeps_up_five_pictures_a_second_within_a_fifth_of_the_cores():
    assert period_s(0.002, 2) <= 1 / 24 and period_s(0.06, 2) < 0.2 and period_s(0.2, 8) < 0.2
    assert all(work_s / period_s(work_s, 2) < 0.2 * 2 for work_s in (0.01, 0.06, 0.1, math.pi))
