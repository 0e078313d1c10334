"""Pictures with depth."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import pipeline_of, refused, serving
from physics import amplitude_of, level_distance, psnr, scene, seen, text
from scipy import ndimage
from scipy.fft import fft2, ifft2

from holoserve.clients import Client
from holoserve.models.kernels.cpu import filtering, fourier, parallel, rows
from holoserve.optics.depth import Census, SteadyLayers, depth_counts
from holoserve.pipeline.frames import Options, Stream, admit

SHAPE = (3, 192, 384)
Y, X = np.indices(SHAPE[1:])
PICTURE = scene(*SHAPE[1:])


def test_each_object_is_sharpest_at_its_own_depth_and_within_3_db_of_a_flat_picture(each_backend):
    pipeline, wanted, depth_mm = pipeline_of(SHAPE, "shuffleresnet"), amplitude_of(PICTURE), np.full(SHAPE[1:], 3.0)
    objects = {3: (X > 290) & (X < 350) & (abs(Y - 96) < 60)}
    for own_mm, centre in ((7, 90), (12, 170)):  # the second overlaps the first
        disc = np.hypot(Y - 96, X - centre) < 55
        objects = {mm: part & ~disc for mm, part in objects.items()} | {own_mm: disc}
        depth_mm[disc], wanted[:, disc] = own_mm, amplitude_of(scene(*SHAPE[1:], own_mm))[:, disc]
    picture = np.dstack(np.where(wanted**2 > 0.0031308, 1.055 * wanted ** (2 / 2.4) - 0.055, 12.92 * wanted**2))
    levels = pipeline.encode("image", picture, depth_mm=depth_mm)
    for own_mm, part in objects.items():
        scores = [psnr(seen(levels, mm)[:, part], wanted[:, part]) for mm in range(1, 15)]
        flat = seen(pipeline.encode("image", picture, distance_mm=own_mm), own_mm)
        assert 1 + np.argmax(scores) == own_mm and max(scores) > psnr(flat[:, part], wanted[:, part]) - 3


def test_a_near_object_hides_the_blur_of_what_is_behind_it():
    bar = abs(X - 192) < 12
    levels = pipeline_of(SHAPE, "shuffleresnet").encode(
        "image", np.where(bar, 0, 0.9 * (Y // 4 % 2)), depth_mm=np.where(bar, 15, 3)
    )
    assert np.mean(seen(levels, 15)[:, 40:-40, 186:199] ** 2) < 2e-3


@pytest.mark.parametrize("focus_mm", [3, 6, 9])
@pytest.mark.parametrize(
    "depth_mm", [np.where(np.hypot(Y - 96, X - 192) < 30, 9.0, 3.0), 3 + X / 64], ids=["step", "slope"]
)
def test_layers_meet_without_a_dark_seam(depth_mm, focus_mm):
    levels = pipeline_of(SHAPE).encode("image", np.full(SHAPE[1:], 188, np.uint8), depth_mm=depth_mm)
    assert np.abs(seen(levels, focus_mm)[:, 50:-50, 60:-60] - 0.71).max() < 0.06


def target_of(pipeline, picture, depth_mm, stream=None):
    with pipeline.backend.working():
        frame = admit("image", picture, Options(depth_mm=depth_mm), pipeline.reception)
        return frame.target(pipeline.reception, stream or Stream())[0][0].cpu().numpy()


def exact_field(amplitude, depth_mm):
    """A layer for each depth, in double precision, with nothing but air between them."""
    padding, layers = ((0, 0), (48, 48), (48, 48)), np.unique(depth_mm)
    amplitude, depth_mm = np.pad(amplitude, padding), np.pad(depth_mm, padding[1:], constant_values=-np.inf)
    field, squared = amplitude, np.add.outer(*(np.fft.fftfreq(length) ** 2 for length in depth_mm.shape))
    wavelengths_px = np.reshape([638, 520, 450], (3, 1, 1)) / 8e3
    turns_a_mm = 125 * np.sqrt(wavelengths_px**-2 - squared) - 125 / wavelengths_px
    for last_mm, here_mm in pairwise([*layers, 0]):
        field = ifft2(fft2(field) * np.exp(2j * np.pi * turns_a_mm * (here_mm - last_mm)))
        field = np.where(depth_mm >= here_mm, amplitude, field) if here_mm else field
    return ifft2(fft2(field) * (squared <= (0.35 * wavelengths_px[2] / wavelengths_px) ** 2))[:, 48:-48, 48:-48]


@pytest.mark.parametrize(
    "depths_mm", [np.linspace(2, 12.5, 8), 3 + np.arange(24) / 4, [1, 2, 13, 13.5]], ids=["8", "24", "a wide gap"]
)
def test_the_field_is_the_exact_one_at_edges_and_occlusions_too(each_backend, depths_mm):
    """No pixel of this scene is over 8 from a step in depth. The encoders' own error is near 40 dB."""
    shape, random = (3, 96, 160), np.random.default_rng(0)
    depth_mm = np.kron(random.permutation(np.resize(depths_mm, 60)).reshape(6, 10), np.ones((16, 16)))
    pipeline, edges = pipeline_of(shape, encoder={"layers": 32}), np.ones(shape[1:], bool)
    edges[3:-3, 3:-3] = ndimage.maximum_filter(depth_mm, 3)[3:-3, 3:-3] > depth_mm[3:-3, 3:-3]
    for picture, least_db in ((scene(*shape[1:]), 46), (text(*shape[1:]) | 20, 42)):
        ours, exact = target_of(pipeline, picture, depth_mm), exact_field(amplitude_of(picture), depth_mm)
        assert psnr(ours, exact) > least_db and psnr(ours[:, edges], exact[:, edges]) > least_db - 4


def test_more_layers_take_no_more_transforms_and_no_more_memory(monkeypatch):
    calls, peaks, propagate_into = [], [], fourier.propagate_into
    monkeypatch.setattr(fourier, "propagate_into", lambda *arguments: calls.append(0) or propagate_into(*arguments))
    monkeypatch.setattr(parallel, "PIXELS_A_JOB", 10**9)  # or the peak would depend on how the threads overlap
    monkeypatch.setattr(filtering, "WORKERS", 1)
    shape = (3, 540, 600)
    picture, depth_mm = np.full(shape[1:], 200, np.uint8), np.tile(np.linspace(0, 12, 600, dtype=np.float32), (540, 1))
    for count in (8, 64):
        pipeline = pipeline_of(shape, encoder={"layers": count})
        pipeline.encode("image", picture, depth_mm=depth_mm)
        rows._spare.clear()
        calls.clear()
        tracemalloc.start()  # it sees every field, since NumPy allocates those
        pipeline.encode("image", picture, depth_mm=depth_mm)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(calls) == 3
    assert peaks[1] < 1.05 * peaks[0]


def layers_for(depth_mm, picture=PICTURE, steady=None, most=8):
    counts = depth_counts(torch.tensor(depth_mm, dtype=torch.float32), torch.tensor(picture), 255)
    return (steady or SteadyLayers()).follow(Census.of(counts.numpy()), most, 10)


def worst_defocus(layers, depths_mm):
    return np.abs(np.subtract.outer(np.unique(depths_mm), layers)).min(1).max()


SLOPE = 5 + 10 * X / X.max()


@pytest.mark.parametrize("stray_mm", [500, -500, 40, 1e10, np.nan, np.inf, -np.inf])
def test_a_stray_pixel_or_a_hole_changes_the_light_only_where_it_is(each_backend, stray_mm):
    pipeline, spoiled = pipeline_of(SHAPE), SLOPE.copy()
    spoiled[90, 200] = stray_mm
    change = np.abs(target_of(pipeline, PICTURE, spoiled) - target_of(pipeline, PICTURE, SLOPE))
    assert change[:, np.hypot(Y - 90, X - 200) > 60].max() < 0.01 and change.max() < 0.1


def test_layers_go_where_the_scene_is():
    random = np.random.default_rng(0)
    salted = np.where(random.random(X.shape) < 0.01, random.uniform(-300, 900, X.shape), SLOPE)
    assert worst_defocus(layers_for(salted), SLOPE) < 0.8
    apart = np.where(Y < 30, 200, SLOPE)
    assert worst_defocus(layers_for(apart), apart) < 0.95 and layers_for(apart)[-1] == 200
    assert layers_for(np.choose(X // 100, [-3, 7.25, 7.5, 900])).tolist() == [-3, 7.25, 7.5, 900]
    assert layers_for(SLOPE, most=1).tolist() == [10]


def test_small_things_keep_their_depths():
    stars, depth_mm = (Y % 64 == 9) & (X % 128 == 9), 4.0 + X // 128 * 3
    on_black = np.where(stars, 255, 0).astype(np.uint8)
    assert layers_for(np.where(stars, depth_mm, -2000), on_black).tolist() == [4, 7, 10]
    assert layers_for(np.where(stars, depth_mm, np.inf), on_black).tolist() == [4, 7, 10]
    assert layers_for(np.where(stars, depth_mm, 2)).tolist() == [2, 4, 7, 10]


def test_a_narrow_hole_takes_the_background_beside_it_and_a_wide_one_the_farthest(cpu_and_cuda):
    pipeline, whole = pipeline_of(SHAPE), np.choose(X // 128, [3.0, 6, 9])
    holed, filled = whole.copy(), whole.copy()
    holed[:, 246:256], holed[20:60, 300:310], holed[100:140, 280:340], holed[:5] = np.nan, np.inf, np.nan, -np.inf
    filled[100:140, 280:340] = filled[:5] = 3
    assert (
        pipeline.encode("image", PICTURE, depth_mm=holed) == pipeline.encode("image", PICTURE, depth_mm=filled)
    ).all()
    assert (pipeline.encode("image", PICTURE, depth_mm=whole * np.nan) == pipeline.encode("image", PICTURE)).all()
    with refused("out_of_range", "millimetres"):
        pipeline.encode("image", PICTURE, depth_mm=whole * 5000)


def test_a_streams_layers_stand_still_in_noise_and_follow_a_move():
    steady, random = SteadyLayers(), np.random.default_rng(0)
    noisy = [SLOPE + random.normal(0, 0.03, X.shape) + random.normal(0, 0.04) for _ in range(6)]
    assert len({tuple(layers_for(frame)) for frame in noisy}) > 3
    assert len({tuple(layers_for(frame, steady=steady)) for frame in noisy}) == 1
    for moved in (SLOPE + 1.5, np.where(X + Y < 12, 22, SLOPE + 1.5), 8 + SLOPE / 10, 0 * X + 8.5, 0 * X + 8.75):
        fresh = worst_defocus(layers_for(moved), moved)
        assert worst_defocus(layers_for(moved, steady=steady), moved) < 1.5 * fresh + 0.04


def test_the_server_keeps_each_clients_layers():
    pipeline, steps = pipeline_of(SHAPE), np.where(X < 200, 3.0, 9.0)
    still, moved = (pipeline.encode("image", PICTURE, depth_mm=steps + shift) for shift in (0, 0.02))
    assert (still != moved).any()
    with serving(pipeline) as address, Client(address) as first, Client(address) as second:
        first.show_image(PICTURE, depth_mm=steps)
        for client, expected in ((second, moved), (first, still)):
            client.show_image(PICTURE, depth_mm=steps + 0.02)
            assert (client.snapshot() == expected).all()


@pytest.mark.parametrize("shared_memory", [True, False])
def test_rows_from_the_bottom_and_depth_in_dioptres(shared_memory, cpu_and_cuda):
    pipeline = pipeline_of(SHAPE, optics={"eyepiece_mm": 50, "infinity_mm": 4})
    picture, dioptres = np.dstack([PICTURE, np.full_like(X, 255)]).astype(np.uint8)[1:, 1:], (Y[1:, 1:] // 64) * 1.5
    expected = pipeline.encode("image", picture, depth_mm=4 + 2.5 * dioptres)  # f^2 is 2.5 mm a dioptre
    with serving(pipeline) as address, Client(address, shared_memory=shared_memory) as client:
        for form in (picture, picture[..., :3], picture * np.uint16(257)):
            client.show_image(form[::-1], depth_dioptres=dioptres[::-1], bottom_up=True)
            assert level_distance(client.snapshot(), expected).max() <= 1
        with refused("bad_request", "not both"):
            client.show_image(picture, depth_mm=dioptres, depth_dioptres=dioptres)
        with refused("bad_request", "bottom_up"):
            client.show("levels", expected, bottom_up=True)
        client.configure(optics={"eyepiece_mm": None})
        with refused("bad_request", "eyepiece_mm"):
            client.show_image(picture, depth_dioptres=dioptres)
