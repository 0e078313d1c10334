"""The rendering app's own field, against exact angular spectra in double precision."""

import numpy as np
import pytest
from helpers import pipeline_of, refused, serving
from physics import RGB_NM, amplitude_of, behind_iris, psnr, scene, travel
from scipy.fft import next_fast_len

from holoserve.clients import Client
from holoserve.clients.renderer.field import beams_of, compute_field
from holoserve.clients.renderer.propagation import Beam

ROWS, COLUMNS = 75, 131
ROW, COLUMN = np.indices((ROWS, COLUMNS))
PICTURE = scene(ROWS, COLUMNS)
# A slope through most layers, behind a disc that the window cuts and a thin bar.
NEARNESS = np.maximum.reduce([COLUMN // 22, 7 * (np.hypot(ROW - 60, COLUMN - 12) < 25), 6 * (abs(ROW - 20) < 2)])


def computed(depth_mm, wavelengths_nm=RGB_NM, pitch_um=8, iris=0.7):
    beams = [Beam(nm, pitch_um, iris * min(wavelengths_nm) / nm) for nm in wavelengths_nm]
    field = np.full((len(beams), ROWS, COLUMNS), np.nan, np.complex64)
    compute_field(PICTURE, depth_mm.astype(np.float32), beams, field)
    return field


def exact(amplitude, distances_mm, wavelengths_nm, pitch_um):
    padding = 40 + round(250 * np.abs(distances_mm).max() / pitch_um**2)  # beyond the reach of any wave in the iris
    margins = [(0, next_fast_len(length + padding) - length) for length in (ROWS, COLUMNS)]
    field, window = np.pad(amplitude, [(0, 0), *margins]), np.s_[:, :ROWS, :COLUMNS]
    for layer, gap_mm in enumerate(np.diff(distances_mm), start=1):
        field = travel(field, gap_mm, wavelengths_nm, pitch_um)
        field[window] = np.where(layer <= NEARNESS, amplitude, field[window])
    return travel(field, -distances_mm[-1], wavelengths_nm, pitch_um)[window]


@pytest.mark.parametrize(
    ("far_mm", "near_mm", "wavelengths_nm", "pitch_um", "iris"),
    [
        (2, 18, RGB_NM, 8, 0.7),
        (2, 13, (520,), 8, 0.7),
        (-15, 1, RGB_NM, 8, 0.7),
        (20, 21, RGB_NM, 8, 0.5),
        (10, 10, RGB_NM, 8, 0.7),
        (0, 0, RGB_NM, 8, 0.7),
        (0.5, 4, RGB_NM, 3.74, 0.7),
        (2, 18, RGB_NM, 8, 0.9),
        (30, 35, (450,), 3.74, 0.7),  # nearly as far as it goes
    ],
)
def test_behind_the_iris_it_is_the_exact_field_at_edges_and_occlusions(far_mm, near_mm, wavelengths_nm, pitch_um, iris):
    distances_mm, amplitude = np.linspace(far_mm, near_mm, 8), amplitude_of(PICTURE)
    if len(wavelengths_nm) == 1:
        amplitude = np.sqrt(np.tensordot([[0.2126, 0.7152, 0.0722]], amplitude**2, 1))
    field = computed(distances_mm[NEARNESS], wavelengths_nm, pitch_um, iris)
    error = field - exact(amplitude, distances_mm, wavelengths_nm, pitch_um)
    assert psnr(behind_iris(error, iris), 0) > 45
    assert np.abs(behind_iris(error, iris)).max() < 0.04
    assert np.linalg.norm(field) < 1.02 * np.linalg.norm(field - error)  # what the iris stops has not grown


@pytest.mark.parametrize(
    ("far_mm", "near_mm", "pitch_um"), [(1000, 1000, 8), (10, 10, 2), (-700, 0, 8), (-60, 1, 3.74), (2, np.nan, 8)]
)
def test_a_distance_that_it_would_get_wrong_is_refused(far_mm, near_mm, pitch_um):
    with refused("out_of_range", "--depth-range-mm"):
        computed(np.where(NEARNESS, near_mm, far_mm), pitch_um=pitch_um)


def test_it_takes_each_lasers_iris_from_the_server():
    with serving(pipeline_of((3, 16, 16), optics={"iris": 0.6})) as address, Client(address) as client:
        beams = beams_of(client.status())
    assert [beam.iris for beam in beams] == pytest.approx([0.6 * 450 / 638, 0.6 * 450 / 520, 0.6])
