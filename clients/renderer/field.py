"""Computing the field in the client. Put your own method here."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from holoserve.clients.renderer.propagation import Beam, Planes, propagate

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]

LAYERS = 8
SCATTERED_BAND = 0.4  # cycles a pixel. Between layers, an edge can turn waves from outside the iris into it
LUMINANCE = (0.2126, 0.7152, 0.0722)

_SRGB = np.arange(256, dtype=np.float32) / 255
_LINEAR = np.where(_SRGB <= 0.04045, _SRGB / 12.92, ((_SRGB + 0.055) / 1.055) ** 2.4)


def beams_of(status: dict[str, Any]) -> list[Beam]:
    """One for each laser, from a server's `status`."""
    slm = status["rig"]["slm"]
    wavelengths_nm = slm["wavelengths_nm"]
    return [
        Beam(own_nm, slm["pitch_um"], laser["iris"] * min(wavelengths_nm) / own_nm)
        for own_nm, laser in zip(wavelengths_nm, status["lasers"], strict=True)
    ]


def compute_field(colour: Bytes, depth_mm: Floats, beams: list[Beam], out: NDArray[np.complex64]) -> None:
    """The light on the panel that brings each pixel into focus at its depth.

    Args:
        colour: An upright (H, W, 3 or 4) sRGB picture.
        depth_mm: Its (H, W) distances from the panel. What is further along the beam hides the rest.
        beams: One for each laser.
        out: The (C, H, W) field to fill.
    """
    if colour.shape[:2] != depth_mm.shape or out.shape != (len(beams), *depth_mm.shape):  # numba checks no index
        raise ValueError(f"The picture {colour.shape}, depth {depth_mm.shape} and field {out.shape} differ in size.")
    far_mm, near_mm = float(depth_mm.min()), float(depth_mm.max())
    for beam in beams:
        beam.check_distance(max(abs(far_mm), abs(near_mm)))
    gap_mm = (near_mm - far_mm) / (LAYERS - 1)
    layers = ((depth_mm - far_mm) / (gap_mm or 1) + 0.5).astype(np.uint8, order="C")
    shares = np.array(np.eye(3) if len(beams) == 3 else [LUMINANCE], np.float32)

    def compute(beam: Beam, share: Floats, field: NDArray[np.complex64]) -> None:
        onward, back = beam.taps(gap_mm, SCATTERED_BAND), beam.taps(-near_mm)
        amplitude, (rows, columns) = _amplitude(colour, np.outer(share, _LINEAR)), field.shape
        border_px = max(len(onward), len(back))
        margin_px = 2 * border_px  # a dark border, and room for light that leaves the window and comes back
        light, spare = np.zeros((2, 2, rows + 2 * margin_px, columns + 2 * margin_px), np.float32)
        _occlude(light, margin_px, amplitude, layers, 0)
        for layer in range(1, LAYERS if gap_mm else 1):  # towards the viewer
            propagate(light, onward, spare, border_px)
            light, spare = spare, light
            _occlude(light, margin_px, amplitude, layers, layer)
        propagate(light, back, spare, border_px)
        field.real, field.imag = spare[:, margin_px:-margin_px, margin_px:-margin_px]

    with ThreadPoolExecutor(len(beams)) as threads:
        list(threads.map(compute, beams, shares, out))


@njit(nogil=True, fastmath=True, cache=True)
def _amplitude(colour: Bytes, light: Floats) -> Floats:
    """`light` is what each value of red, green and blue adds to this laser."""
    amplitude = np.empty(colour.shape[:2], np.float32)
    for y in range(len(amplitude)):
        for x in range(amplitude.shape[1]):
            total = light[0, colour[y, x, 0]] + light[1, colour[y, x, 1]] + light[2, colour[y, x, 2]]
            amplitude[y, x] = math.sqrt(total)
    return amplitude


@njit(nogil=True, cache=True)
def _occlude(light: Planes, margin_px: int, amplitude: Floats, layers: Bytes, layer: int) -> None:
    """A layer also fills in behind the nearer ones, since a hole there would diffract into a dark seam."""
    for y in range(len(amplitude)):
        real, imaginary = light[0, margin_px + y, margin_px:], light[1, margin_px + y, margin_px:]
        for x in range(amplitude.shape[1]):
            covered, own, behind = layers[y, x] >= layer, (amplitude[y, x], np.float32(0)), (real[x], imaginary[x])
            real[x], imaginary[x] = own if covered else behind  # with no branch, it uses vector instructions
