"""Putting a pipeline's levels on the simulated bench, and judging the light with none of the product's model."""

import numpy as np
from physics import amplitude_of, frequency_squared, psnr
from rehearsal import setup_on
from scipy import ndimage

from holoserve.calibration.bench import Bench
from holoserve.pipeline.modelling import measure_laser

MARGIN = 48


def bench_for(rig, seed):
    return Bench(rig.panel, rig.slm.wavelengths_nm, rig.level_count, seed)


def signal_beams(rig):
    return [beam.flipped(rig.flipped_axes) for beam in rig.beams]


def measured(bench, pipeline, laser=0, distance_mm=10, change=lambda setup: None):
    """The measurement and the model, from the bench's camera behind the iris."""
    setup = setup_on(bench, signal_beams(pipeline.rig)[laser], laser)
    setup.camera.plane = "image"
    change(setup)
    return measure_laser(setup, pipeline.rig, pipeline.calibrations, laser, distance_mm)


def _passed(field, beam, distance_mm):
    padded = np.pad(field, MARGIN)
    fy, fx = np.ix_(*map(np.fft.fftfreq, padded.shape))
    hole = np.hypot(fy - beam.iris_centre[0], fx - beam.iris_centre[1]) <= beam.iris / 2
    wavelength_px = beam.wavelength_nm / 1e3 / beam.pitch_um
    turns = np.sqrt(wavelength_px**-2 - frequency_squared(padded.shape)) * distance_mm * 1e3 / beam.pitch_um
    return np.fft.ifft2(np.fft.fft2(padded) * hole * np.exp(2j * np.pi * turns))[MARGIN:-MARGIN, MARGIN:-MARGIN]


def seen_on(panels, rig, levels, distance_mm=10):
    """The (C, H, W) amplitude that far behind the real iris, as a viewer who needs the rig's flips sees it."""
    fields = [
        _passed(one.light_of(plane).numpy(), one.beam, distance_mm) for one, plane in zip(panels, levels, strict=True)
    ]
    return np.flip(np.abs(fields), rig.flipped_axes)


def seen(bench, rig, levels, distance_mm=10):
    return seen_on(bench.seen_along(signal_beams(rig)), rig, levels, distance_mm)


def leak(bench, pipeline):
    """The share of each laser that black lets through."""
    light = seen(bench, pipeline.rig, pipeline.black.array.cpu().numpy())[:, 16:-16, 16:-16]
    return np.mean(light**2, (1, 2)) / np.mean(bench.panels[0].profile ** 2)


def wanted_of(picture, rig):
    """What the stated iris passes of a picture with a channel for each laser."""
    return np.abs([_passed(plane, beam, 0) for plane, beam in zip(amplitude_of(picture), rig.beams, strict=True)])


def picture_score(amplitude, wanted, inside=np.s_[24:-24, 24:-24]):
    """Amplitude PSNR, and the intensity of white, after one gain for all colours and a slight shift of each."""
    aligned = []
    for plane, meant in zip(amplitude, wanted, strict=True):
        shift, terms = np.zeros(2), np.stack([*np.gradient(meant), meant], -1)[inside].reshape(-1, 3)
        for _ in range(4):
            *slopes, gain = np.linalg.lstsq(terms, ndimage.shift(plane, shift, mode="nearest")[inside].ravel())[0]
            shift += np.clip(np.divide(slopes, gain), -1, 1)
        aligned.append(ndimage.shift(plane, shift, mode="nearest")[inside])
    wanted = np.array([plane[inside] for plane in wanted])
    white = np.vdot(aligned, aligned) / np.vdot(aligned, wanted)
    return psnr(np.array(aligned) / white, wanted), white**2


def shown_score(bench, pipeline, picture, distance_mm=10):
    levels = pipeline.encode("image", picture, distance_mm=distance_mm)
    return picture_score(seen(bench, pipeline.rig, levels, distance_mm), wanted_of(picture, pipeline.rig))
