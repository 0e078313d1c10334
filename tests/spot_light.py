"""The far field of a hologram, in plain NumPy and double precision. It shares no code with holoserve."""

import numpy as np
from scipy import ndimage

PITCH_M = 8e-6


def cycles_of(angles_deg, wavelength_nm=520):
    return np.sin(np.radians(angles_deg)) * PITCH_M / (wavelength_nm * 1e-9)


def _waves(length, angles_deg, dioptres, wavelength_nm, samples):
    x_m = (np.arange(length) - (length - 1) / 2)[:, None] * (PITCH_M / samples)
    path_m = x_m * np.sin(np.radians(angles_deg)) - dioptres * x_m**2 / 2
    return np.exp(-2j * np.pi * path_m / (wavelength_nm * 1e-9)) / length


def amplitudes(light, angles_deg, dioptres=0, wavelength_nm=520, samples=1, envelope=True):
    """At each spot's centre, from light with so many samples across a pixel. `envelope` makes each sample a square."""
    x_deg, y_deg = np.transpose(angles_deg)
    down, across = (
        _waves(*axis, dioptres, wavelength_nm, samples) for axis in zip(light.shape, (y_deg, x_deg), strict=True)
    )
    squares = np.sinc(cycles_of(angles_deg, wavelength_nm) / samples).prod(1)
    return ((light @ across) * down).sum(0) * (squares if envelope else 1)


def powers(*arguments, **options):
    return np.abs(amplitudes(*arguments, **options)) ** 2


def spread_of(values):
    return np.std(values) / np.mean(values)


def with_crosstalk(radians, x_px, y_px, samples=8):
    """Light with that many samples across a pixel, whose phase is blurred by a Gaussian."""
    fine = np.kron(radians, np.ones((samples, samples)))
    return np.exp(1j * ndimage.gaussian_filter(fine, (y_px * samples, x_px * samples), mode="nearest"))


def far_picture(light, x_deg, y_deg):
    """The share of the light's power in each cell of an even grid of angles, with the pixel's envelope."""
    down, across = (
        _waves(length, angles, 0, 520, 1) * np.sinc(cycles_of(angles)) * length * np.ptp(cycles_of(angles[:2])) ** 0.5
        for length, angles in zip(light.shape, (y_deg, x_deg), strict=True)
    )
    return np.abs(down.T @ light @ across) ** 2 / np.sum(np.abs(light) ** 2)


def grid(side, pitch_deg, centre_deg=(0, 0)):
    line = (np.arange(side) - (side - 1) / 2) * pitch_deg
    return np.stack(np.meshgrid(line, line), -1).reshape(-1, 2) + centre_deg


def cloud(count, seed=0, reach_deg=0.7):
    """Angles, powers and dioptres."""
    random = np.random.default_rng(seed)
    return (
        random.uniform(-reach_deg, reach_deg, (count, 2)),
        random.uniform(0.4, 1, count),
        random.uniform(-4, 4, count),
    )
