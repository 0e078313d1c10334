"""Receipts, hand-over and live settings, through real sockets."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import eventually, refused, segments
from physics import behind_iris, field_of, level_distance, light_of, random_levels, scene

from holoserve.clients import Client

pytestmark = pytest.mark.usefixtures("cpu_and_cuda")

SHAPE = (3, 120, 200)
FIELD = field_of(scene(120, 200))


@pytest.fixture
def gate(pipeline, address):
    """Holds the encoder at the start of a frame until it is opened."""
    entered, opened, render = threading.Event(), threading.Event(), pipeline.render

    def held(*arguments):
        entered.set()
        opened.wait(30)
        return render(*arguments)

    pipeline.render = held
    yield entered, opened
    opened.set()


def test_all_four_kinds_reach_the_panel(client, pipeline):
    levels, picture = random_levels(SHAPE), scene(60, 70)
    depth_mm = np.broadcast_to(np.linspace(2, 9, 70), (60, 70))
    assert client.show_levels(levels).state == "presented"
    assert (client.snapshot() == levels).all()
    client.show_phase(levels * (2 * np.pi / 256) - 2000 * np.pi)
    assert (client.snapshot() == levels).all()
    assert client.show_field(FIELD, full_scale=0.9).full_scale == 0.9
    assert (client.snapshot() == pipeline.encode("field", FIELD, full_scale=0.9)).all()
    for options in ({"distance_mm": -4}, {"depth_mm": depth_mm}):
        assert client.show_image(picture, **options).full_scale == 1
        assert (client.snapshot() == pipeline.encode("image", picture, **options)).all()


def test_the_panel_starts_black_and_blank_makes_it_so(client):
    start = client.snapshot()
    assert np.abs(behind_iris(light_of(start))).max() < 1e-6
    client.show_field(FIELD)
    client.blank()
    assert (client.snapshot() == start).all()


def test_a_replaced_frame_is_superseded_and_a_bad_one_replaces_nothing(client, address, gate):
    entered, opened = gate
    first = client.show_levels(random_levels(SHAPE, 1), wait="accepted")
    assert entered.wait(10) and first.state == "accepted"
    with Client(address) as other, ThreadPoolExecutor() as pool:
        waiting = pool.submit(other.show_levels, random_levels(SHAPE, 2))
        eventually(lambda: client.status()["frames"]["accepted"] == 2)
        last = client.show_levels(random_levels(SHAPE, 3), wait="accepted")
        assert waiting.result().state == "superseded"
    with refused("not_finite"):
        client.show_field(FIELD * np.nan)
    assert client.status()["frames"] == {"accepted": 3, "presented": 0, "superseded": 1, "failed": 0, "in_flight": 2}
    opened.set()
    eventually(lambda: client.fate(last.frame).state == "presented")
    assert (client.snapshot() == random_levels(SHAPE, 3)).all()
    assert client.fate(2).state == "superseded"
    with refused("unknown_frame"):
        client.fate(4)


@pytest.mark.skipif(sys.platform != "linux", reason="looks in /dev/shm")
def test_streaming_never_writes_over_a_frame_that_is_being_encoded(client, pipeline, gate):
    if pipeline.backend.name != "cpu":
        pytest.skip("a GPU encodes from its own copy")
    entered, opened = gate
    client.show_levels(random_levels(SHAPE), wait="accepted")
    assert entered.wait(10)
    (first,) = segments()
    for seed in range(1, 8):
        client.show_levels(random_levels(SHAPE, seed), wait="accepted")
    assert len(segments()) == 3 and first.read_bytes().endswith(random_levels(SHAPE).tobytes())
    opened.set()


def test_settled_waits_and_is_never_said_of_a_replaced_frame(client, address):
    client.configure(slm={"settle_ms": 150})
    start = time.monotonic()
    assert client.show_field(FIELD, wait="settled").state == "settled"
    assert time.monotonic() - start >= 0.15
    client.configure(slm={"settle_ms": 5000})
    with Client(address) as other, ThreadPoolExecutor() as pool:
        waiting = pool.submit(other.show_field, FIELD, wait="settled")
        eventually(lambda: client.status()["frames"]["presented"] == 2)
        client.blank()
        assert waiting.result().state == "presented"


def test_an_encoder_that_throws_fails_that_frame_alone(client, pipeline, monkeypatch):
    client.show_levels(random_levels(SHAPE))
    with monkeypatch.context() as patch, refused("failed", "ZeroDivisionError"):
        patch.setattr(pipeline, "render", lambda frame, levels, stream: levels.zero_().numel() / 0)
        client.show_field(FIELD)
    assert (client.snapshot() == random_levels(SHAPE)).all()
    assert client.fate(2).state == "failed"
    assert client.show_field(FIELD).state == "presented"


def test_configure_is_atomic_and_receipts_carry_its_revision(client, pipeline):
    with refused("bad_rig", "refine"):
        client.configure(encoder={"name": "shuffleresnet", "refine": -1})
    with refused("needs_restart"):
        client.configure(slm={"width": 64})
    for settings in ({"calibration": {"lut": ["a", "b", "c"]}}, {"encoder": {"models": ["a.onnx"]}}):
        with refused("bad_rig", "paths"):
            client.configure(**settings)
    assert client.show_field(FIELD).revision == 0
    assert client.configure(encoder={"name": "shuffleresnet"}) == 1
    assert client.configure(optics={"iris": np.float32(0.5)}) == 2
    assert client.show_field(FIELD).revision == 2
    same = pipeline.reconfigured({"encoder": {"name": "shuffleresnet"}, "optics": {"iris": 0.5}})
    assert level_distance(client.snapshot(), same.encode("field", FIELD)).max() == 0
    assert client.status()["encoder"]["runtime"] == same.description["runtime"]


def test_a_slow_configure_outlasts_the_timeout_and_stops_no_frames(client, address, pipeline):
    begun, finish, reconfigured = threading.Event(), threading.Event(), pipeline.reconfigured
    pipeline.reconfigured = lambda sections: begun.set() or (finish.wait(30) and reconfigured(sections))
    with Client(address, timeout_s=1) as hasty, ThreadPoolExecutor() as pool:
        revision = pool.submit(hasty.configure, encoder={"refine": 1})
        assert begun.wait(10) and client.show_field(FIELD).revision == 0
        time.sleep(2.5)
        finish.set()
        assert revision.result() == 1


def test_snapshots_are_whole_and_counts_add_up_while_clients_stream(client, address):
    def stream(shared_memory):
        with Client(address, shared_memory=shared_memory) as streamer:
            frames = (np.full(SHAPE, number % 256, np.uint8) for number in range(400))
            return [streamer.show_levels(levels, wait="accepted").frame for levels in frames]

    client.show_levels(np.zeros(SHAPE, np.uint8))
    with ThreadPoolExecutor() as pool:
        streams = [pool.submit(stream, shared) for shared in (True, False)]
        client.configure(encoder={"name": "shuffleresnet"})
        while not all(stream.done() for stream in streams):
            assert np.ptp(client.snapshot()) == 0
            assert 0 <= client.status()["frames"]["in_flight"] <= 6
    eventually(lambda: client.status()["frames"]["in_flight"] == 0)
    states = [client.fate(frame).state for stream in streams for frame in stream.result()]
    counts = client.status()["frames"]
    assert (counts["presented"], counts["superseded"]) == (states.count("presented") + 1, states.count("superseded"))
    assert counts["accepted"] == 801 and client.fate(801).state == "presented"


def test_status_gives_the_backend_the_rate_and_each_stage(client, pipeline):
    for _ in range(5):
        client.show_field(FIELD)
    status = client.status()
    assert (status["backend"], status["display"], status["shape"]) == (pipeline.backend.name, "none", list(SHAPE))
    assert status["fps"] > 0
    assert set(status["timing_ms"]) == {"check", "queue", "prepare", "encode", "display", "total"}
    assert all(0 < stage["p50"] <= stage["p99"] for stage in status["timing_ms"].values())


def with_one(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


GREY = np.full((9, 9), 0.5)
BAD_FRAMES = [
    ("field", FIELD[:, :, 1:], {}, "wrong_shape", "(3, 120, 199)"),
    ("field", FIELD[0], {}, "wrong_shape", "(3, 120, 200)"),
    ("field", FIELD[None], {}, "wrong_shape", "(1, 3, 120, 200)"),
    ("field", FIELD.real, {}, "wrong_dtype", "complex64"),
    ("field", with_one(FIELD, np.nan), {}, "not_finite", "(2, 119, 199)"),
    ("field", with_one(FIELD, complex(0, -np.inf)), {}, "not_finite", "infinity"),
    ("field", with_one(FIELD.astype(complex), 1e300), {}, "not_finite", "infinity"),
    ("field", FIELD * 1e25, {}, "out_of_range", "Scale"),
    ("field", FIELD * 1e-25, {}, "out_of_range", "Scale"),
    ("field", FIELD, {"full_scale": 0}, "bad_request", "full_scale"),
    ("field", FIELD, {"full_scale": np.nan}, "not_finite", "full_scale"),
    ("field", FIELD, {"full_scale": "max"}, "bad_request", "auto"),
    ("field", FIELD, {"wait": "shown"}, "bad_request", "presented"),
    ("field", FIELD, {"distance_mm": 5}, "bad_request", "picture"),
    ("phase", with_one(FIELD.real, np.inf), {}, "not_finite", "phase"),
    ("phase", random_levels(SHAPE), {}, "wrong_dtype", "radians"),
    ("levels", np.zeros(SHAPE, int), {}, "wrong_dtype", "uint8"),
    ("image", random_levels(SHAPE), {}, "wrong_shape", "colour last"),
    ("image", GREY * 255, {}, "out_of_range", "0 to 1"),
    ("image", with_one(GREY, np.nan), {}, "not_finite", "picture"),
    ("image", GREY, {"depth_mm": GREY[1:]}, "wrong_shape", "depth"),
    ("image", GREY, {"depth_mm": GREY * 1e5}, "out_of_range", "depth"),
    ("image", GREY, {"depth_mm": GREY, "distance_mm": 3}, "bad_request", "not both"),
    ("image", GREY, {"distance_mm": 1e9}, "bad_request", "distance_mm"),
]


def test_bad_frames_are_refused_by_name_and_the_panel_keeps_its_frame(client):
    client.show_levels(random_levels(SHAPE))
    for kind, array, options, code, word in BAD_FRAMES:
        with refused(code, word):
            client.show(kind, array, **options)
    assert (client.snapshot() == random_levels(SHAPE)).all()
    assert client.status()["frames"]["accepted"] == 1
    assert client.show_field(FIELD).state == "presented"
