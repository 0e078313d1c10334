"""Optics for judging the product, in plain NumPy and double precision. It shares no code with holoserve."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

RGB_NM = (638, 520, 450)


def light_of(levels):
    return np.exp(2j * np.pi * levels / 256)


def frequency_squared(shape):
    return np.fft.fftfreq(shape[-2])[:, None] ** 2 + np.fft.fftfreq(shape[-1]) ** 2


def behind_iris(field, iris=0.7, wavelengths_nm=RGB_NM):
    """(C, H, W) light after one hole, which is `iris` wide for the shortest wavelength."""
    scale = min(wavelengths_nm) / np.reshape(wavelengths_nm, (3, 1, 1)) if len(field) == 3 else 1
    return np.fft.ifft2(np.fft.fft2(field) * (frequency_squared(field.shape) <= (iris * scale / 2) ** 2))


def travel(field, distance_mm, wavelengths_nm=None, pitch_um=8):
    """Periodic propagation of (C, H, W) light; a single channel is green unless told."""
    wavelength_um = np.reshape(wavelengths_nm or (RGB_NM if len(field) == 3 else 520), (-1, 1, 1)) / 1e3
    fz = np.sqrt(wavelength_um**-2 - frequency_squared(field.shape) / pitch_um**2)
    return np.fft.ifft2(np.fft.fft2(field) * np.exp(2j * np.pi * (fz - 1 / wavelength_um) * distance_mm * 1e3))


def seen(levels, distance_mm):
    """The amplitude in focus at that distance."""
    return np.abs(travel(behind_iris(light_of(levels)), distance_mm))


def far_intensity(levels):
    """The share of each laser in each far-field sample, before the pixel's envelope."""
    return np.abs(np.fft.fftshift(np.fft.fft2(light_of(levels), norm="forward"), axes=(-2, -1))) ** 2


def psnr(actual, wanted):
    return -10 * np.log10(np.mean(np.abs(actual - wanted) ** 2))


def field_psnr(levels, field, iris=0.7):
    """In-band, with a free constant phase but no free gain: the brightness must be right too."""
    light, wanted = (behind_iris(part, iris)[:, 8:-8, 8:-8] for part in (light_of(levels), field))
    overlap = np.sum(light.conj() * wanted, axis=(1, 2), keepdims=True)
    return psnr(light * np.exp(1j * np.angle(overlap)), wanted)


def textbook_double_phase(field):
    rows, columns = np.indices(field.shape[-2:])
    phase = np.angle(field) + (-1) ** (rows + columns) * np.arccos(np.minimum(np.abs(field), 1))
    return (np.rint(phase * 128 / np.pi) % 256).astype(np.uint8)


def level_distance(first, second):
    return np.abs((first.astype(int) - second + 128) % 256 - 128)


def amplitude_of(picture):
    srgb = np.moveaxis(np.atleast_3d(picture), -1, 0) / 255
    return np.sqrt(np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4))


def scene(rows, columns, seed=0):
    """An sRGB picture with patches, edges and grain, made in another way than the training scenes."""
    random = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(random.normal(size=(rows, columns, 3)), (9, 9, 0.7), mode="wrap")
    patches = np.floor(blobs / blobs.std() * 1.5) * 26 + 135
    grain = ndimage.gaussian_filter(random.normal(0, 22, (rows, columns, 1)), (0.7, 0.7, 0))
    return np.clip(patches + grain, 5, 235).astype(np.uint8)


def text(rows, columns):
    image = Image.new("RGB", (columns, rows))
    ImageDraw.Draw(image).text((columns / 6, rows / 3), "Fig 7q", "white", ImageFont.load_default(rows / 4))
    return np.array(image)


def field_of(picture, distance_mm=10):
    field = travel(amplitude_of(picture), -distance_mm)
    return (field / np.abs(field).max()).astype(np.complex64)


def random_levels(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
