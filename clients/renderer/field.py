"""Computing the field in the client, with NumPy alone. Put your own method here."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

LAYERS = 8
MARGIN_PX = 64  # for light that leaves the window. It suits depths of some 20 mm at 8 um


def field_of(colour: NDArray[np.uint8], depth_mm: NDArray[Any], slm: dict[str, Any]) -> NDArray[np.complex64]:
    """(C, H, W) light on the panel, for an upright picture and the rig's [slm]."""
    srgb = np.moveaxis(colour[..., :3], -1, 0) / np.float32(255)
    light = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    if len(slm["wavelengths_nm"]) == 1:
        light = np.tensordot(np.array([[0.2126, 0.7152, 0.0722]], np.float32), light, 1)
    window = np.s_[:, : depth_mm.shape[0], : depth_mm.shape[1]]
    amplitude = np.sqrt(light)
    margins = [(0, MARGIN_PX + -length % MARGIN_PX) for length in depth_mm.shape]  # round sizes transform faster
    field: NDArray[Any] = np.pad(amplitude, [(0, 0), *margins]).astype(np.complex64)
    fy, fx = np.ix_(*(np.fft.fftfreq(length, slm["pitch_um"] / 1e3) for length in field.shape[1:]))
    waves_a_mm = 1e6 / np.reshape(slm["wavelengths_nm"], (-1, 1, 1))
    radians_a_mm = math.tau * (np.sqrt(waves_a_mm**2 - fy**2 - fx**2) - waves_a_mm)
    distances_mm, step_mm = np.linspace(depth_mm.min(), depth_mm.max(), LAYERS, retstep=True)
    step, back = (np.exp(1j * (radians_a_mm * way).astype(np.float32)) for way in (step_mm, -distances_mm[-1]))
    for distance_mm in distances_mm[1:]:  # towards the viewer; each layer hides what is behind it
        field = np.fft.ifft2(np.fft.fft2(field) * step)
        np.copyto(field[window], amplitude, where=depth_mm > distance_mm - step_mm / 2)
    return np.asarray(np.fft.ifft2(np.fft.fft2(field) * back)[window], np.complex64)
