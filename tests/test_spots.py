"""Spots, judged by physics that shares no code with them."""

import time

import numpy as np
import pytest
from helpers import ask, dealer, pipeline_of, refused, rig_of, serving
from physics import light_of
from spot_light import amplitudes, cloud, far_picture, grid, powers, spread_of, with_crosstalk
from test_backends import OnProbation

from holoserve.clients import Client
from holoserve.models.kernels.definitions import FarField
from holoserve.pipeline import Pipeline
from holoserve.pipeline.frames import Stream
from holoserve.pipeline.sections import Pattern
from holoserve.server.network import frame_reader

SHAPE = (1, 192, 256)
WIDTH_DEG = np.degrees(520e-9 / 8e-6 / 256)  # from a spot's centre to its first zero, across


@pytest.fixture(scope="module")
def ideal():
    return pipeline_of(SHAPE, slm={"settle_ms": 0})


@pytest.fixture(scope="module")
def address(ideal):
    with serving(ideal) as address:
        yield address


def light_for(pipeline, angles, **options):
    return light_of(pipeline.encode("spots", angles, **options)[0])


def turned(before, after):
    return np.abs(np.angle(after / before))


CASES = {  # with the least efficiency before the pixel's envelope. Random phases give pi / 4
    "one": (np.array([[0.31, -0.17]]), 1, 0, 0.99),
    "a strong and a weak": (np.array([[0.3, 0.1], [-0.2, 0.4]]), np.array([1, 0.01]), 0, 0.98),
    "two alike": (np.array([[0.3, 0.0], [-0.3, 0.0]]), 1, 0, 0.8),
    "in depth": (*cloud(60), 0.77),
    "a grid": (grid(10, 0.0613, (0.41, -0.37)), 1, 0, 0.88),
    "a grid about the axis": (grid(5, 0.1), 1, 0, 0.88),
    "two layers": (np.tile(grid(4, 0.15), (2, 1)), 1, np.repeat([-3, 3], 16), 0.8),
    "steep": (grid(4, 1.15), 1, 0, 0.8),
    "too many for a product": (grid(22, 0.06) + np.random.default_rng(1).normal(0, 0.004, (484, 2)), 1, 2, 0.77),
    "too many for overlaps": (
        grid(24, 0.05) + np.random.default_rng(0).normal(0, 0.003, (576, 2)),
        1,
        np.arange(576) % 2,
        0.77,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_spot_gets_its_power_and_the_receipt_says_so(case, client, ideal):
    angles, power, dioptres, least = CASES[case]
    receipt = client.show_spots(angles, power, dioptres)
    arrived, sent = (powers(light_of(client.snapshot()[0]), angles, dioptres, envelope=one) for one in (True, False))
    assert spread_of(arrived / power) < 0.007 and sent.sum() > least
    assert receipt.spread == pytest.approx(spread_of(arrived / power), abs=0.003)
    assert receipt.efficiency == pytest.approx(arrived.sum(), abs=0.002)
    assert client.fate(receipt.frame).spread == receipt.spread and client.blank().spread is None


def test_a_spot_follows_the_steerings_signs_and_the_lens_pattern(ideal, each_backend):
    steered = pipeline_of(SHAPE, steering={"x_deg": 0.5, "y_deg": -0.9})
    lens = light_of(steered.encode("phase", ideal.pattern(Pattern("lens", dioptres=3)).array)[0])
    spot = light_for(pipeline_of(SHAPE, steering={"x_deg": 0.9}), [[-0.4, -0.9]], focus_dioptres=[3])
    assert abs(np.mean(spot * lens.conj())) > 0.999


def test_a_power_of_zero_keeps_a_hole_in_a_grid_dark(ideal):
    angles, power = grid(6, 0.1, (0.4, 0.4)), np.where(np.arange(36) % 7 == 0, 0, 1.0)
    arrived = powers(light_for(ideal, angles, power=power), angles)
    assert arrived[power == 0].max() < 0.006 * arrived.max() and spread_of(arrived[power > 0]) < 0.007


@pytest.mark.parametrize("jitter_deg", [0, 0.002])
def test_ten_thousand_spots(jitter_deg):
    angles = grid(100, 0.0247, (0.004, 0.003)) + np.random.default_rng(0).uniform(-jitter_deg, jitter_deg, (10_000, 2))
    arrived = powers(light_for(pipeline_of((1, 384, 512)), angles), angles[::7])
    assert spread_of(arrived) < 0.01 and arrived.mean() > 0.6e-4


def test_one_laser_of_three_with_flips_a_table_and_a_flatness_map():
    bow = np.add.outer(np.linspace(0, 2, 96) ** 2, np.linspace(0, 1.5, 128) ** 3)
    pipeline = pipeline_of((3, 96, 128), slm={"flip_x": True}, calibration={"lut": [{"max_phase_pi": 3}] * 3})
    pipeline, (angles, power, _) = pipeline.reconfigured({"calibration": {"wavefront": [bow] * 3}}), cloud(12)
    levels = pipeline.encode("spots", angles, power=power, laser=2)
    light = np.exp(1j * (levels[2] * (3 * np.pi / 255) - bow))[:, ::-1]
    arrived = powers(light, angles, wavelength_nm=450)
    assert spread_of(arrived / power) < 0.007 and powers(light, angles, 0, 450, envelope=False).sum() > 0.77
    assert (levels[:2] == pipeline.black.array[:2].numpy()).all()
    with refused("bad_request", "one laser"):
        pipeline.encode("spots", angles)
    only = Pipeline(pipeline.rig.without("calibration").merged(colour={"only": "green"}), "cpu")
    assert powers(light_of(only.encode("spots", angles)[1, :, ::-1]), angles).sum() > 0.7
    with refused("bad_request", "colour.only"):
        only.encode("spots", angles, laser=0)


@pytest.mark.parametrize("steered_deg", [0, 1.2])
def test_crosstalks_loss_at_steep_angles_is_made_up(steered_deg, each_backend):
    shape, angles = (1, 96, 128), cloud(20, reach_deg=1.3)[0]
    told = pipeline_of(shape, calibration={"crosstalk_rms_px": [[0.33, 0.25]]}, steering={"x_deg": steered_deg})
    holograms = told.encode("spots", angles - [steered_deg, 0], stream=(stream := Stream()))
    ours, plain = (
        powers(with_crosstalk(levels[0] * np.pi / 128, 0.33, 0.25), angles, samples=8)
        for levels in (holograms, pipeline_of(shape).encode("spots", angles))
    )
    assert spread_of(ours) < 0.012 and spread_of(plain) > 0.1
    assert stream.spots.prediction.efficiency == pytest.approx(ours.sum(), rel=0.02)


@pytest.mark.parametrize("panel", [(192, 256), (720, 1280)])  # on the larger, a frame is judged by some of its rows
def test_moving_spots_stay_even_and_keep_their_light_halfway_through_the_change(panel):
    pipeline, stream, (start, power, dioptres) = pipeline_of((1, *panel)), Stream(), cloud(60)
    dioptres, drift = dioptres / 4, np.random.default_rng(1).normal(0, 0.1 * WIDTH_DEG * 256 / panel[1], start.shape)
    options, last = {"power": power, "focus_dioptres": dioptres}, None
    for step in range(4):
        levels = pipeline.encode("spots", angles := start + step * drift, **options, stream=stream)[0]
        arrived = powers(light_of(levels), angles, dioptres)
        assert spread_of(arrived / power) < 0.02
        assert stream.spots.prediction.spread == pytest.approx(spread_of(arrived / power), abs=0.005)
        if step:  # the crystal goes from level to level, and so the long way round at a wrap
            assert (powers(light_of((last + levels) / 2), angles - drift / 2, dioptres) / arrived).min() > 0.55
        last = levels.astype(float)
    afresh = pipeline.encode("spots", angles[::-1], power=power[::-1], focus_dioptres=dioptres[::-1])[0]
    assert (powers(light_of((last + afresh) / 2), angles, dioptres) / arrived).min() < 0.05


def test_spots_keep_their_phases_when_others_come_and_go_or_the_rows_are_shuffled(client):
    def phases_of(angles):
        assert client.show_spots(angles).spread < 0.007
        return amplitudes(light_of(client.snapshot()[0]), kept)

    kept, others = np.split(np.random.default_rng(0).permutation(grid(7, 0.09, (0.4, 0.3))), [30])
    before = phases_of(np.r_[kept, others[:10]])
    for angles in (np.r_[others[:9], kept[::-1]], np.r_[others, kept], np.r_[kept, others[3:]]):
        after = phases_of(angles)
        assert turned(before, after).max() < 0.5 and turned(before, after).mean() < 0.15
        before = after


def test_each_client_has_its_own_spots_which_outlast_a_silence_a_redraw_and_a_sequence(address, monkeypatch):
    def now(angles):
        return amplitudes(light_of(client.snapshot()[0]), angles)

    monkeypatch.setattr(frame_reader, "STREAM_GAP_S", 0)
    angles, step = cloud(20)[0], np.array([0.2 * WIDTH_DEG, 0])
    with Client(address) as client, Client(address) as other:
        client.show_spots(angles[::-1])
        first = now(angles)
        other.show_spots(angles)
        assert turned(first, now(angles)).max() > 2
        client.show_spots(angles)
        client.configure(steering={"x_deg": 0}, redraw=True)
        assert turned(first, now(angles)).max() < 0.1
        client.upload("spots", [angles + place * step for place in range(16)])
        client.show_spots(angles)
        assert turned(first, now(angles)).max() < 0.1
        client.play(refreshes=1)
        end = angles + 15 * step
        assert client.played().finished and turned(first, now(end)).max() < 0.3
        client.show_spots(end[::-1] + step)
        assert turned(first, now(end + step)).max() < 0.3


@pytest.mark.parametrize("calibration", [{}, {"crosstalk_rms_px": [[0.2, 0.2]]}])
def test_a_vortex_on_every_spot(calibration):
    angles = grid(2, 0.5, (0.1, 0.05))
    light = light_for(pipeline_of(SHAPE, calibration=calibration), angles, pattern={"name": "vortex", "charge": -2})
    y, x = np.ogrid[-95.5:96, -127.5:128]
    assert powers(light * np.exp(2j * np.arctan2(y, x)), angles).min() > 0.18
    for x_deg, y_deg in angles:
        ring = far_picture(light, *(np.linspace(-0.05, 0.05, 21) + centre for centre in (x_deg, y_deg)))
        assert ring[10, 10] < 0.5 * ring.max() and ring.sum() > 0.12


def test_the_probe_refuses_a_backend_whose_spots_are_not_what_their_receipt_says():
    class Mirrored(FarField):
        def store_light(self, light, *rest):
            super().store_light(light.flip(1), *rest)

    rig = rig_of((1, 32, 48), steering={"x_deg": 0.9})
    assert Pipeline(rig, OnProbation())
    with refused("no_backend", "spots", "receipt"):
        Pipeline(rig, OnProbation(far_field=Mirrored))


TWO = [[0.1, 0.1], [0.2, 0.2]]


@pytest.mark.parametrize(
    ("angles", "options", "code", "words"),
    [
        ([[0, 0], [1.9, 0]], {}, "out_of_range", ["Spot 1", "alias", "1.862 degrees"]),
        ([[0, -179.9]], {}, "out_of_range", ["Spot 0", "alias"]),
        ([[0, 1e308]], {}, "out_of_range", ["alias"]),
        ([[1.5, 0]], {"focus_dioptres": [8]}, "out_of_range", ["alias", "focus"]),
        ([[1.7, 0]], {"pattern": {"name": "line", "size_deg": 0.4, "beam_mm": 1}}, "out_of_range", ["alias"]),
        ([*TWO, TWO[0]], {}, "bad_request", ["0 and 2", "coincide"]),
        ([*TWO, [0.2, 0.2005]], {}, "bad_request", ["1 and 2", "coincide"]),
        (np.zeros((10_000, 2)), {}, "bad_request", ["coincide"]),
        (TWO, {"power": [1, -1]}, "out_of_range", ["Spot 1", "negative"]),
        (TWO, {"power": 0}, "out_of_range", ["blank"]),
        (TWO, {"power": [1, np.nan]}, "not_finite", ["Spot 1", "power"]),
        (TWO, {"focus_dioptres": [np.inf, 0]}, "not_finite", ["focus_dioptres"]),
        (TWO, {"power": [1, 2, 3]}, "wrong_shape", ["each of the 2"]),
        ([[0, 0, 1]], {"power": [1]}, "bad_request", ["column"]),
        ([0.1, 0.2], {}, "wrong_shape", ["(N, 2)"]),
        ([[0, 0], [1]], {}, "wrong_shape", ["ragged"]),
        (np.zeros((0, 2)), {}, "wrong_shape", ["one or more"]),
        (np.zeros((10_001, 2)), {}, "too_large", ["10000"]),
        ([[1j, 0]], {}, "wrong_dtype", ["real"]),
        (TWO, {"laser": 1}, "bad_request", ["Laser 1"]),
        (TWO, {"full_scale": 1}, "bad_request", ["full_scale"]),
        (TWO, {"unit": "mm"}, "bad_request", ["camera_px"]),
        (TWO, {"unit": "camera_px"}, "bad_calibration", ["calibrate mapping"]),
        (TWO, {"pattern": {"name": "lens"}}, "bad_request", ["lens", "vortex"]),
        (TWO, {"pattern": {"name": "disc"}}, "bad_request", ["beam_mm"]),
    ],
)
def test_bad_spots_are_refused_at_once_and_the_panel_keeps_its_frame(angles, options, code, words, client, ideal):
    before, start = client.status()["frames"]["accepted"], time.process_time()
    for show in (client.show, ideal.encode):
        with refused(code, *words):
            show("spots", angles, **options)
    assert client.status()["frames"]["accepted"] == before and time.process_time() - start < 1


def test_on_the_wire_spots_are_a_table_and_other_kinds_take_none_of_their_options(address, client):
    table = np.array([[0.3, 0.2, 1], [-0.1, 0.4, 3]], "<f4")
    with dealer(address) as socket:
        header = {"v": 1, "op": "show", "kind": "spots", "shape": [2, 3], "dtype": "float32"}
        assert ask(socket, header, table)["spread"] < 0.007
        weak, strong = powers(light_of(client.snapshot()[0]), table[:, :2])
        assert strong / weak == pytest.approx(3, rel=0.02)
        assert ask(socket, header | {"shape": [1, 6]}, table)["error"]["code"] == "wrong_shape"
    with refused("bad_request", "Only spots take laser"):
        client.show("phase", np.zeros(SHAPE), laser=0)
