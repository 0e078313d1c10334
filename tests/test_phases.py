"""Phases that a client gives, and values that no array may hold."""

import numpy as np
import pytest
import torch
from helpers import pipeline_of, refused, rig_of
from physics import level_distance, light_of
from real_light import bench_for

from holoserve.cli.benchmark.rehearsal import told_models
from holoserve.models.mask_files import Mask, read_masks, write_masks
from holoserve.optics.far_field import paper_support
from holoserve.pipeline import Pipeline

SHAPE = (3, 48, 64)
RADIANS = np.random.default_rng(0).uniform(-9, 9, SHAPE)
TEN_BITS = {"bits": ["R7", "R6", "R5", "G7", "G6", "G5", "B7", "B6", "B5", "B4"]}


@pytest.mark.parametrize("panel", ["ideal", "typical", "measured"])
def test_a_phase_that_is_not_steered_is_still_calibrated(panel):
    steering = {"steering": {"x_deg": 1.0, "y_deg": -0.9}, "colour": {"offset_deg": [[0.1, 0], [0, 0], [0, 0.05]]}}
    bench = bench_for(rig := rig_of(SHAPE, slm={"flip_x": True}, optics={"iris": 0.4}, **steering), 3)
    calibration = {
        "panel": panel,
        "lut": [{"rows": list(enumerate(one.response.tolist()))} for one in bench.panels],
        "wavefront": [-one.aberration for one in bench.panels],
    }
    calibration = {"model": told_models(bench, rig)} if panel == "measured" else calibration
    pipeline = Pipeline(rig, "cpu").reconfigured({"calibration": calibration})

    def on_axis(**options):
        """How much of the light has the phase asked for."""
        planes = zip(bench.panels, pipeline.encode("phase", RADIANS, **options), strict=True)
        made = np.array([one.response[levels] + one.aberration for one, levels in planes])[..., ::-1]
        return np.abs(np.exp(1j * (made - RADIANS)).mean((1, 2)))

    assert on_axis(steer=False).min() > 0.999 and on_axis().max() < 0.01


def test_only_a_phase_can_go_unsteered(pipeline):
    for kind, dtype in [("field", complex), ("image", np.uint8), ("levels", np.uint8)]:
        array = np.zeros((9, 9) if kind == "image" else pipeline.rig.shape, dtype)
        pipeline.check(kind, array, steer=True)
        with refused("bad_request", "steer"):
            pipeline.check(kind, array, steer=False)


@pytest.mark.parametrize(("dtype", "resolved", "too_large"), [(np.float32, 2e5, 3e5), (np.float64, 1e12, 2e14)])
def test_a_phase_is_refused_once_its_floats_cannot_resolve_a_level(dtype, resolved, too_large, each_backend):
    pipeline, radians = pipeline_of(SHAPE), (resolved - 9 + RADIANS).astype(dtype)
    expected = np.rint(np.angle(np.exp(1j * radians.astype(float))) * 128 / np.pi) % 256
    assert level_distance(pipeline.encode("phase", radians), expected).max() <= 1
    assert abs(light_of(expected).mean()) < 0.2
    for value in (too_large, -too_large, 1e30):
        radians[1, 2, 3] = value
        with refused("out_of_range", np.dtype(dtype).name, "wrap"):
            pipeline.encode("phase", radians)


def test_ten_bits_need_finer_phases_and_so_does_a_mask(tmp_path):
    with refused("out_of_range", "float32"):
        pipeline_of((1, 48, 64), slm=TEN_BITS).encode("phase", np.full((48, 64), 1e5, np.float32))
    write_masks(tmp_path / "m.npz", [Mask(paper_support((8, 8)), torch.full((4, 4), 1e30))], "gs")
    with refused("bad_mask", "damaged"):
        read_masks(tmp_path / "m.npz")


def test_masked_values_are_refused_by_the_client_and_the_pipeline(pipeline, client):
    shape = pipeline.rig.shape
    plane = np.ma.masked_array(np.ones(shape[1:]), np.eye(*shape[1:]))
    planes = np.ma.stack([plane] * 3)
    for show in (client.show, pipeline.encode):
        frames = ("field", planes + 0j), ("phase", planes), ("phase", [plane] * 3), ("levels", planes.astype(np.uint8))
        for kind, array in [*frames, ("image", plane)]:
            with refused("bad_request", "masked", "filled"):
                show(kind, array)
        with refused("bad_request", "masked"):
            show("image", plane.data, depth_mm=plane)
        show("phase", np.ma.masked_array(planes.data, False))
    with refused("bad_request", "masked"):
        client.configure(calibration={"wavefront": [plane] * 3})


def test_a_flatness_map_is_refused_if_it_is_masked_or_too_large(pipeline, client):
    ones = np.ones(pipeline.rig.panel, np.float32)
    for code, plane in [("out_of_range", 1e6 * ones), ("bad_request", np.ma.masked_equal(ones, 1))]:
        for configure in (pipeline.reconfigured, lambda sections: client.configure(**sections)):
            with refused(code):
                configure({"calibration": {"wavefront": [plane] * 3}})
