"""Encoding for a real panel, judged on the simulated bench, whose faults have other forms than the model's."""

import dataclasses
import logging
import re

import numpy as np
import pytest
import torch
from helpers import backend, pipeline_of, refused, rig_of
from physics import amplitude_of, scene, text, travel
from real_light import bench_for, leak, picture_score, seen, shown_score, wanted_of
from scipy import ndimage, special

from holoserve.cli.benchmark.rehearsal import told_models
from holoserve.optics.beam import Beam
from holoserve.optics.crosstalk import Crosstalk
from holoserve.optics.levels import IDEAL_RESPONSE
from holoserve.optics.panel_model import PanelModel
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.pipeline.rig_file import save_changes
from holoserve.pipeline.sections import Pattern

MONO, RGB = (1, 128, 192), (3, 128, 192)
PICTURE = scene(*MONO[1:])
GREY = PICTURE[..., 1]
CLEAR = {"x_deg": 1.0, "y_deg": -1.0}  # of the zero order


def modelled(shape, name="shuffleresnet", seed=3, **sections):
    rig = rig_of(shape, name, optics={"iris": 0.6}, **sections)
    bench = bench_for(rig, seed)
    return bench, Pipeline(rig, backend()).reconfigured({"calibration": {"model": told_models(bench, rig)}})


def mean_light(levels, stroke, rms_px):
    """The zero order of repeating levels, blurred by a Gaussian on a fine grid."""
    phase = np.kron(levels[:24, :24] * (stroke / 255), np.ones((16, 16)))
    return np.exp(1j * ndimage.gaussian_filter(phase, 16 * rms_px, mode="wrap")).mean()


def test_the_model_gives_stripes_the_light_that_bessel_does():
    stripes = 1.8 * (-1.0) ** torch.arange(64).expand(32, 64)
    light = PanelModel((32, 64), Beam(520, 8), IDEAL_RESPONSE, Crosstalk.gaussian(0.4, 0.1)).light(stripes)
    expected = special.j0(1.8 * 4 / np.pi * np.exp(-(np.pi**2) * 0.4**2 / 2))
    assert complex(light[8:-8, 8:-8].mean()) == pytest.approx(expected, abs=0.02)


def test_the_model_gives_a_steep_grating_the_envelope_of_square_pixels():
    panel = PanelModel((32, 64), Beam(520, 8, steering=(0.25, 0)), IDEAL_RESPONSE, Crosstalk.gaussian(0, 0))
    assert float(panel.light(panel.ramp())[8:-8, 8:-8].mean().abs()) == pytest.approx(np.sinc(0.25), abs=0.01)


def test_each_encoder_is_better_than_the_last(each_backend):
    bench, network = modelled(MONO)
    table = {"lut": [{"rows": list(enumerate(bench.panels[0].response.tolist()))}], "model": []}
    changes = (
        {"calibration": table | {"panel": "ideal"}},
        {"calibration": table | {"panel": "typical"}},
        {"encoder": {"name": "dpm"}},
        {},
        {"encoder": {"refine": 10}},
    )
    (ideal, _), (typical, _), (dpm, _), (live, white), (refined, _) = (
        shown_score(bench, network.reconfigured(change), GREY) for change in changes
    )
    assert ideal + 3 < typical < dpm - 5 and dpm + 1 < live < refined - 1 and live > 32 and white > 0.45
    assert leak(bench, network) < 0.005


@pytest.mark.parametrize("sections", [{}, {"steering": CLEAR, "slm": {"flip_x": True}}, {"slm": {"flip_y": True}}])
def test_rgb_pictures_fields_and_patterns(sections):
    bench, pipeline = modelled(RGB, **sections)
    rig, field = (
        pipeline.rig,
        travel(np.pad(amplitude_of(PICTURE), ((0, 0), (64, 64), (64, 64))), -10)[:, 64:-64, 64:-64],
    )
    as_field = seen(bench, rig, pipeline.encode("field", field, full_scale=1))
    assert shown_score(bench, pipeline, PICTURE)[0] > 30 and picture_score(as_field, wanted_of(PICTURE, rig))[0] > 28
    assert shown_score(bench, pipeline, text(*rig.panel))[0] > 22 and (leak(bench, pipeline) < 0.005).all()
    letter = pipeline.pattern(Pattern("f"))
    pipeline.render(letter, levels := torch.empty(pipeline.cycle_shape(letter), dtype=torch.uint8))
    light = seen(bench, rig, levels[0].numpy()) ** 2
    assert light[:, 80:105, 95:125].mean() < 0.03 * light[:, 30:100, 74:82].mean()


def test_each_depth_is_sharp_at_its_own_distance():
    bench, pipeline = modelled(MONO)
    levels = pipeline.encode("image", GREY, depth_mm=np.tile(np.repeat([4.0, 12.0], 96), (128, 1)))
    left, right, wanted = np.s_[24:-24, 24:72], np.s_[24:-24, 120:-24], wanted_of(GREY, pipeline.rig)
    (left_near, right_near), (left_far, right_far) = (
        [picture_score(seen(bench, pipeline.rig, levels, mm), wanted, half)[0] for half in (left, right)]
        for mm in (4, 12)
    )
    assert min(left_near, right_far) > max(30, left_far + 6, right_near + 6)


def test_white_is_even_across_the_beam_and_the_mock_shows_it_as_white():
    bench, pipeline = modelled(MONO)
    levels = pipeline.encode("image", np.ones(MONO[1:]), distance_mm=1)
    light = ndimage.uniform_filter(seen(bench, pipeline.rig, levels, 1)[0] ** 2, 9)[16:-16, 16:-16]
    beam = bench.panels[0].profile[16:-16, 16:-16] ** 2
    assert light.std() / light.mean() < 0.02 < beam.std() / beam.mean() / 3
    assert float(pipeline.simulator(levels, 1).intensity[0, 16:-16, 16:-16].mean()) == pytest.approx(1, abs=0.03)


def test_orap_is_even_under_a_narrow_beam():
    rig = rig_of(MONO, "orap", encoder={"start": "smooth", "refine": 8}, calibration={"panel": "typical"})
    bench, (y, x) = bench_for(rig, 3), np.ogrid[-1:1:128j, -1:1:192j]
    bench.panels[0] = dataclasses.replace(bench.panels[0], profile=np.exp(-(x**2) - 0.6 * y**2, dtype=np.float32))
    (model,), unevenness = told_models(bench, rig), []
    for told in model | {"profile": np.ones((2, 2))}, model:
        pipeline = Pipeline(rig, "cpu").reconfigured({"calibration": {"model": [told]}})
        support, levels = pipeline.encoder.supports[0], pipeline.encode("field", np.ones(pipeline.field_shape, complex))
        far = np.abs(np.fft.fft2(bench.seen_along(rig.beams)[0].light_of(levels[0]).numpy())) ** 2
        picture = ndimage.gaussian_filter(far[np.ix_(*support.indices())], 3)[3:-3, 3:-3]
        unevenness.append(picture.std() / picture.mean())
    assert unevenness[0] > 0.35 and unevenness[1] < 0.06


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_black_with_a_table_alone(seed):
    bench = bench_for(rig := rig_of(RGB), seed)
    luts = [{"rows": list(enumerate(panel.response.tolist()))} for panel in bench.panels]
    assert (leak(bench, Pipeline(rig.merged(calibration={"panel": "typical", "lut": luts}), "cpu")) < 0.1).all()


@pytest.mark.parametrize(("stroke_pi", "rms_px", "iris"), [(1.1, 0, 0.7), (2.3, 0.3, 0.7), (2, 0.5, 0.45)])
def test_black_suits_the_stated_stroke_crosstalk_and_iris(stroke_pi, rms_px, iris):
    stated = {"lut": [{"max_phase_pi": stroke_pi}], "crosstalk_rms_px": [[rms_px, rms_px]]}
    levels = pipeline_of(MONO, optics={"iris": iris}, calibration=stated).black.array[0].numpy()
    orders = np.abs(np.fft.fft2(levels[:24, :24] - levels[:24, :24].mean())) > 1
    assert abs(mean_light(levels, stroke_pi * np.pi, rms_px)) ** 2 < 0.01
    assert np.hypot(*np.meshgrid(*[np.fft.fftfreq(24)] * 2))[orders].min() > iris / 2


def test_stated_faults_that_leave_no_black_are_refused_with_an_iris_that_works():
    stated = {"crosstalk_px": [[0.6, 0.6]]}
    with pytest.raises(Exception, match="no black") as caught:
        pipeline_of(MONO, calibration=stated)
    iris = float(re.search(r"Close the iris to ([\d.]+),", str(caught.value))[1])
    assert pipeline_of(MONO, calibration=stated, optics={"iris": iris}).laser_descriptions[0]["black"] < 0.03
    with refused("bad_rig", "no black"):
        pipeline_of(MONO, calibration=stated, optics={"iris": iris + 0.05})


def test_a_guess_never_refuses_a_rig(caplog):
    with caplog.at_level(logging.WARNING):
        pipeline = pipeline_of(MONO, slm={"pitch_um": 3.74}, calibration={"panel": "typical"})
    assert pipeline.laser_descriptions[0]["black"] > 0.03 and "a typical panel has no black" in caplog.text


def test_steering_that_leaves_the_zero_order_in_the_iris_is_poor_and_says_so(caplog):
    bench, pipeline = modelled(MONO, steering={"x_deg": 0.4})
    assert "Steer by over 1.1" in caplog.text and 24 < shown_score(bench, pipeline, GREY)[0] < 35


def test_the_panel_is_typical_wherever_the_light_is_real():
    preset = Rig().merged(slm={"preset": "holoeye-pluto-2.1", "wavelengths_nm": [520]})
    ideal = preset.merged(calibration={"panel": "ideal"})
    rigs = Rig(), Rig().in_real_light(), preset, ideal, ideal.in_real_light()
    assert [rig.assumed_panel for rig in rigs] == ["ideal", "typical", "typical", "ideal", "ideal"]


@pytest.mark.parametrize("sigma_px", [0.4, 0.5, 0.6])
def test_version_1_crosstalk_becomes_the_width_that_gives_the_same_stripes(sigma_px, tmp_path):
    path = tmp_path / "rig.toml"
    path.write_text(f"version = 1\n[slm]\nwavelengths_nm = [520]\n[calibration]\ncrosstalk_px = [[{sigma_px}, 0]]\n")
    ((x_px, y_px),), stripes = (rig := load_rig(path)).calibration.crosstalk_rms_px, (-1.0) ** np.arange(8)
    whole = ndimage.gaussian_filter1d(stripes, sigma_px, mode="wrap", radius=1)
    within = ndimage.gaussian_filter1d(np.repeat(stripes, 64), 64 * x_px, mode="wrap")
    assert within.std() == pytest.approx(whole.std(), rel=0.02) and y_px == 0
    changed = rig.merged(calibration={"crosstalk_rms_px": [[0.3, 0.2]]})
    save_changes(path, rig, changed)
    assert load_rig(path) == changed and "version = 2" in path.read_text()


def test_a_measured_iris_overrules_one_that_is_stated_too_small():
    bench, pipeline = modelled(MONO)
    understated = pipeline.reconfigured({"optics": {"iris": 0.4}})
    assert (understated.encode("image", GREY) == pipeline.encode("image", GREY)).all()
    assert understated.laser_descriptions[0]["iris"] == pytest.approx(
        bench.seen_along(pipeline.rig.beams)[0].beam.iris, abs=1e-3
    )
    assert pipeline.reconfigured({"optics": {"iris": 0.7}}).laser_descriptions[0]["iris"] == 0.7


@pytest.mark.parametrize("change", [{"calibration": {"zernike": [[0, 0, 0, 1]]}}, {"slm": {"invert": True}}])
def test_a_change_that_the_model_would_hide_is_refused(change):
    _, pipeline = modelled(MONO, "dpm")
    with refused("bad_rig", "calibration.model"):
        pipeline.reconfigured(change)
    assert pipeline.reconfigured({"calibration": {"model": []}}).reconfigured(change).revision == 3
