import numpy as np
import pytest
import torch
import torchoptics
from physics import travel

from holoserve.optics.beam import Beam
from holoserve.optics.propagation import padded_shape, propagate, transfer_function

GREEN = Beam(520, 8.0)
Y, X = np.ogrid[-100:101, -128:128]


def ours(field, distance_mm, beam=GREEN):
    return propagate(torch.from_numpy(field), beam, distance_mm).numpy()


@pytest.mark.parametrize("distance_mm", [0, 10, -25, 150])
def test_a_gaussian_beam_follows_its_closed_form(distance_mm):
    waist_um, radius_squared = 90, (X**2 + Y**2) * 8.0**2
    spread = 1 + 1j * distance_mm * 1e3 / (np.pi * waist_um**2 / 0.520)
    expected = np.exp(-radius_squared / (waist_um**2 * spread)) / spread
    assert np.abs(ours(np.exp(-radius_squared / waist_um**2), distance_mm) - expected).max() < 1e-4


@pytest.mark.parametrize("distance_mm", [8, -15])
def test_it_agrees_with_torchoptics(distance_mm):
    field = np.exp(-(((X - 20) / 30) ** 8) - ((Y + 10) / 18) ** 8 + 0.4j * X - 0.002j * Y**2)
    theirs = torchoptics.Field(torch.from_numpy(field), wavelength=520e-9, spacing=8e-6)
    theirs = theirs.propagate_to_z(distance_mm * 1e-3, propagation_method="ASM").data.numpy()
    piston = np.exp(-2j * np.pi * distance_mm * 1e6 / 520)
    assert np.abs(ours(field, distance_mm) - theirs * piston).max() < 1e-3


@pytest.mark.parametrize("distance_mm", [40, 110, 400])
def test_light_that_leaves_one_edge_does_not_enter_at_the_other(distance_mm):
    leaving = np.exp(-((X - 90) ** 2 + Y**2) / 12**2 + 2j * X)
    energy = np.sum(np.abs(leaving) ** 2)
    assert np.sum(np.abs(travel(leaving[None], distance_mm)) ** 2) > 0.99 * energy
    assert np.sum(np.abs(ours(leaving, distance_mm)) ** 2) < 1e-3 * energy


def test_the_transfer_function_is_cached_and_exact_over_millions_of_waves():
    shape, distance_mm = (2000, 16), 2000.0
    grid = padded_shape(shape, GREEN, distance_mm)
    transfer = transfer_function(grid, shape, GREEN, distance_mm)
    assert transfer_function(grid, shape, GREEN, distance_mm) is transfer
    sine = np.arange(200) / grid[0] * 0.520 / 8
    expected = np.exp(-2j * np.pi * distance_mm * 1e3 / 0.520 * sine**2 / (1 + np.sqrt(1 - sine**2)))
    assert np.abs(transfer[:200, 0].numpy() - expected).max() < 1e-5
