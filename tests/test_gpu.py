"""The GPU backends on a real GPU. The tests of the encoders, the kernels and the server run there too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import STEERED, backend, make_pipeline, modelled_psnr, refused, rig_of, serve_command, serving, write_rig
from onnx_files import tiny_model
from physics import field_of, field_psnr, level_distance, random_levels, scene, text
from xservers import framebuffer, one_monitor

from holoserve.clients import Client
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.frames import Stream

pytestmark = pytest.mark.gpu

SHAPE = (3, 270, 482)
RIG = Rig().merged(slm={"width": 482, "height": 270})
PICTURE = scene(*SHAPE[1:])
FIELD = field_of(PICTURE)


def test_the_network_makes_the_cpus_light(each_gpu_backend):
    pipelines = make_pipeline(SHAPE, "shuffleresnet"), Pipeline(RIG, "cpu")
    for field in (FIELD, field_of(text(*SHAPE[1:]), 5), FIELD * np.exp(0.4j * np.arange(SHAPE[2]))):
        ours, theirs = (field_psnr(pipeline.encode("field", field, full_scale=1), field) for pipeline in pipelines)
        assert abs(ours - theirs) < 0.2


@pytest.mark.parametrize("sections", [{}, STEERED], ids=["straight", "steered"])
@pytest.mark.parametrize(("name", "refine"), [("shuffleresnet", 0), ("dpm", 0), ("shuffleresnet", 2)])
def test_a_typical_panel_gets_the_cpus_light(each_gpu_backend, name, refine, sections):
    rig = rig_of((1, *SHAPE[1:]), name, calibration={"panel": "typical"}, encoder={"refine": refine}, **sections)
    ours, theirs = Pipeline(rig, backend()), Pipeline(rig, "cpu")
    ours.warm_up()  # so that the frames below replay graphs
    for field in (FIELD[1:2], field_of(text(*SHAPE[1:]), 5)[1:2]):
        assert abs(modelled_psnr(ours, field) - modelled_psnr(theirs, field)) < 0.2
    seen = [theirs.simulator(one.encode("image", PICTURE)).intensity for one in (ours, theirs)]
    assert (seen[0] - seen[1]).abs().mean() < 0.01


def test_every_form_of_input_gives_the_cpus_levels():
    ours, theirs = (Pipeline(RIG.merged(encoder={"name": "dpm"}), name) for name in ("cuda", "cpu"))
    halves, ramp = np.stack([FIELD.real, FIELD.imag], -1).astype(np.float16), np.tile(np.linspace(2, 9, 482), (270, 1))
    for kind, array, options in [
        ("field", halves, {}),
        ("field", FIELD.astype(complex), {"full_scale": 0.8}),
        ("image", PICTURE.astype(np.uint16) * 257, {"distance_mm": -7}),
        ("image", np.dstack([scene(700, 333), scene(700, 333)[..., 0]]) / 255, {}),
        ("image", np.tile(PICTURE[..., 0], (16, 16)), {}),
        ("image", PICTURE, {"depth_mm": ramp}),
        ("phase", 50 * FIELD.real, {}),
        ("levels", random_levels(SHAPE), {}),
    ]:
        expected = theirs.encode(kind, array, **options)
        for source in (array, torch.from_numpy(array).cuda()):
            levels = ours.encode_on_device(kind, source, **options)
            assert levels.is_cuda and np.mean(level_distance(levels.cpu().numpy(), expected) > 1) < 1e-3, kind
    assert (ours.encode("field", torch.from_numpy(FIELD.conj()).cuda().conj()) == ours.encode("field", FIELD)).all()


def test_a_field_that_is_still_being_computed_is_waited_for():
    pipeline, field = Pipeline(RIG, "cuda"), torch.from_numpy(FIELD).cuda()
    expected, late = pipeline.encode("field", field), torch.zeros_like(field)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        assert (pipeline.encode("field", late.copy_(field)) == expected).all()


@pytest.mark.parametrize("name", ["shuffleresnet", "orap"])
def test_a_warm_frame_takes_no_memory_from_the_driver_and_waits_once(each_gpu_backend, name):
    pipeline, stream = make_pipeline(SHAPE, name, refine=1), Stream()
    pipeline.warm_up()
    field, cycle = field_of(scene(*pipeline.field_shape[1:])), torch.empty((1, *SHAPE), dtype=torch.uint8).cuda()
    frames = [
        pipeline.check(*one, full_scale=scale)
        for one in (("field", field), ("image", PICTURE))
        for scale in ("auto", "smooth", 1)
    ]
    for frame in frames:
        pipeline.render(frame, cycle, stream)
    allocations = torch.cuda.memory_stats()["num_device_alloc"]
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchroniz") as waits:
            for frame in frames:
                pipeline.render(frame, cycle, stream)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == len(frames) and torch.cuda.memory_stats()["num_device_alloc"] == allocations


def test_light_that_is_not_finite_never_reaches_the_panel(each_gpu_backend, tmp_path):
    """This model is sound on the probes, and overflows in half precision when a field is bright all over."""
    nodes = [
        ("Abs", ["field"], ["size"]),
        ("ReduceMean", ["size"], ["mean"]),
        ("Mul", ["mean", "twenty"], ["power"]),
        ("Exp", ["power"], ["scale"]),
        ("Mul", ["field", "scale"], ["light"]),
    ]
    model = tiny_model(tmp_path / "brittle.onnx", nodes, twenty=np.float32(20))
    pipeline = Pipeline(RIG.merged(encoder={"models": [str(model)]}), backend())
    with serving(pipeline) as address, Client(address) as client:
        client.show_levels(random_levels(SHAPE))
        with refused("failed", "NaN or infinity"):
            client.show_field(np.ones(SHAPE, complex), full_scale=0.5)
        assert (client.snapshot() == random_levels(SHAPE)).all()
        assert client.show_field(FIELD, full_scale=2).state == "presented"


def test_auto_takes_the_gpu_and_passes_over_kernels_that_make_wrong_light(monkeypatch):
    from holoserve.models.kernels.cuda.near_field import CudaNearField

    pipeline = Pipeline(RIG)
    assert pipeline.backend.name != "cpu" and torch.cuda.get_device_name() in pipeline.backend_reason
    monkeypatch.setattr(CudaNearField, "double_phase", lambda self, field, gain, out: out.levels.zero_())
    rig = RIG.merged(encoder={"name": "dpm"})
    with refused("no_backend", "wrong light"):
        Pipeline(rig, "cuda")
    pipeline = Pipeline(rig)
    assert pipeline.description["runtime"] == "torch" and "cuda failed" in pipeline.backend_reason


def test_frames_stay_right_while_uploads_overlap_and_graphs_are_recorded(each_gpu_backend):
    pipeline, fields = make_pipeline(SHAPE, "shuffleresnet"), [np.roll(FIELD, 50 * shift, 2) for shift in range(3)]
    expected = [pipeline.encode("field", field) for field in fields]

    def reconfigure():
        with Client(address, 60) as client:
            return [client.configure(slm={"settle_ms": index}) for index in range(4)]

    with serving(pipeline) as address, Client(address, 60) as client, ThreadPoolExecutor() as pool:
        shared, revisions = client.shared_array(SHAPE, np.complex64), pool.submit(reconfigure)
        client.show_field(fields[0])
        while not revisions.done():
            for field in fields:
                shared[...] = field
                client.show_field(shared, wait="accepted")
                shared[...] = np.nan
            snapshot = client.snapshot()
            assert any(level_distance(snapshot, levels).max() <= 1 for levels in expected)
        assert revisions.result() == [1, 2, 3, 4] and client.status()["frames"]["failed"] == 0


def test_memory_that_cannot_be_pinned_still_serves():
    pipeline, memory = Pipeline(RIG, "cuda"), np.zeros(2**20, np.uint8)
    assert torch.from_numpy(pipeline.backend.pin(memory)).is_pinned()
    pipeline.backend.pin(memory)  # CUDA refuses a second time
    assert field_psnr(pipeline.encode("field", FIELD, full_scale=1), FIELD) > 35


@pytest.mark.parametrize("vendor", ["nvidia", "mesa"])
def test_levels_on_the_gpu_reach_the_framebuffer_bit_for_bit(tmp_path, monkeypatch, vendor):
    """With Mesa, the display is not on CUDA's GPU."""
    monkeypatch.setenv("__GLX_VENDOR_LIBRARY_NAME", vendor)
    shape = (3, 241, 333)
    arguments = ["--rig", write_rig(tmp_path, shape), "--backend", "cuda", "--display", "slm", "--screen", 0]
    with (
        one_monitor(333, 241) as display,
        serve_command(*arguments, display=display) as (address, _),
        Client(address) as client,
    ):
        assert client.status()["display_route"] == ("CUDA-OpenGL interop" if vendor == "nvidia" else "host copy")
        assert (framebuffer(display) == client.snapshot()).all()
        for seed in range(5):
            client.show_levels(random_levels(shape, seed))
            assert (framebuffer(display) == random_levels(shape, seed)).all()
        client.show_image(PICTURE)
        assert (framebuffer(display) == client.snapshot()).all()
