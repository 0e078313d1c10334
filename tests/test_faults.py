"""Clients, servers, screens and disks that fail. The panel shows only whole frames that were sent, or its idle one."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
from forking import serve_forked
from helpers import (
    GREETING,
    HOLOSERVE,
    ask,
    dealer,
    eventually,
    make_pipeline,
    pipeline_of,
    refused,
    segments,
    serve_command,
    serving,
    write_rig,
)
from physics import field_of, level_distance, random_levels, scene
from xservers import framebuffer, one_monitor

from holoserve.clients import Client
from holoserve.models.kernels import compiler
from holoserve.models.networks.onnx_model import WEIGHTS
from holoserve.protocol.errors import HoloserveError
from holoserve.server.network import sessions
from holoserve.server.server import Server

SHAPE = (3, 120, 200)
LEVELS = random_levels(SHAPE)
SHOW = {"v": 1, "op": "show", "kind": "levels", "shape": SHAPE, "dtype": "uint8"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/shm and process groups")

STREAMER = """import itertools, sys, numpy as np
from holoserve.clients import Client
with Client(sys.argv[1], shared_memory=sys.argv[2] == "True") as client:
    for number in itertools.count():
        client.show_levels(np.full((3, 600, 1500), number % 256, np.uint8), wait="accepted")
        if number == 3: print(client.transport, flush=True)"""


@contextmanager
def stalled(pipeline):
    """Yields an event that is set once the encoder is stuck, which it stays until the end of the block."""
    entered, opened, render = threading.Event(), threading.Event(), pipeline.render
    pipeline.render = lambda *arguments: entered.set() or (opened.wait(60) and render(*arguments))
    try:
        yield entered
    finally:
        opened.set()


def all_landed(client):
    eventually(lambda: client.status()["frames"]["in_flight"] == 0)


@pytest.mark.parametrize("shared_memory", [True, False])
def test_clients_that_are_killed_in_full_stream(shared_memory):
    with serving(make_pipeline((3, 600, 1500))) as address, Client(address) as client:
        for delay_s in (0.001, 0.007, 0.02):
            command = [sys.executable, "-c", STREAMER, address, str(shared_memory)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as streamer:
                transport, slots = streamer.stdout.readline().strip(), segments() if sys.platform == "linux" else []
                time.sleep(delay_s)
                streamer.kill()
            all_landed(client)
            assert np.ptp(client.snapshot()) == 0
            assert (transport != "socket") == (shared_memory and sys.platform != "darwin")
            assert bool(slots) == (shared_memory and sys.platform == "linux")
            eventually(lambda slots=slots: not any(slot.exists() for slot in slots))


@pytest.mark.parametrize("missing", [1, 30_000, 0])
def test_a_connection_that_breaks_inside_a_frame_shows_none_of_it(address, client, missing):
    """With no byte missing, the same bytes are shown: so they are a real frame."""
    header = str(SHOW | {"shape": list(SHAPE)}).replace("'", '"').encode()
    message = bytes([1, len(header)]) + header + b"\x02" + LEVELS.nbytes.to_bytes(8) + LEVELS.tobytes()
    client.show_levels(255 - LEVELS)
    with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as link:
        link.sendall(GREETING)
        time.sleep(0.2)
        link.sendall(message[: len(message) - missing])
        time.sleep(0.2)
    eventually(lambda: client.status()["frames"]["presented"] == 1 + (not missing))
    assert (client.snapshot() == (255 - LEVELS if missing else LEVELS)).all()


def test_a_client_that_never_reads_holds_bounded_memory_and_stops_nobody(monkeypatch):
    monkeypatch.setattr(sessions, "UNREAD_BYTES", 2**25)
    levels, process = random_levels((3, 1000, 1000)), psutil.Process()
    with serving(make_pipeline(levels.shape)) as address, Client(address) as client, dealer(address, rcvhwm=1) as deaf:
        client.show_levels(levels)
        before = process.memory_info().rss
        for _ in range(600):
            deaf.send_json({"v": 1, "op": "snapshot"})
        deaf.send_json({"v": 1, "op": "blank"})
        eventually(lambda: client.status()["frames"]["presented"] == 2)
        assert process.memory_info().rss - before < 2**27
        assert client.show_levels(levels).state == "presented" and (client.snapshot() == levels).all()


@pytest.mark.parametrize("transport", ["socket", "shared_memory", "in_place"])
def test_an_array_that_is_overwritten_straight_after_sending(address, pipeline, transport):
    render, encoded = pipeline.render, []

    def slowly(frame, cycle, stream):
        time.sleep(0.003)
        encoded.append(frame.array.unique().tolist())
        return render(frame, cycle, stream)

    pipeline.render = slowly
    with Client(address, shared_memory=transport != "socket") as client:
        levels = client.shared_array(SHAPE, np.uint8) if transport == "in_place" else np.empty(SHAPE, np.uint8)
        for level in range(1, 60):
            levels[...] = level
            client.show_levels(levels, wait="accepted")
            levels[:, ::2] = 0
        all_landed(client)
        assert client.transport == transport and (client.snapshot() == 59).all()
    assert all(len(values) == 1 for values in encoded) and encoded


def test_a_shared_array_that_is_overwritten_after_a_timeout_is_not_shown(address, client, pipeline):
    idle = client.snapshot()
    with stalled(pipeline), Client(address, timeout_s=0.5) as hasty:
        levels = hasty.shared_array(SHAPE, np.uint8)
        with refused("timeout"):
            hasty.show_levels(levels)
        levels[:, :60] = 99
        time.sleep(0.5)
    all_landed(client)
    assert client.fate(1).state == "failed" and (client.snapshot() == idle).all()


def test_an_encoder_that_stalls_for_10_s_keeps_the_panel_and_cannot_undo_a_blank(address, client, pipeline):
    black = client.snapshot()
    client.show_levels(LEVELS)
    with stalled(pipeline) as entered:
        stuck, until = client.show_levels(random_levels(SHAPE, 1), wait="accepted"), time.monotonic() + 10
        assert entered.wait(10)
        while time.monotonic() < until:
            waiting = client.show_levels(random_levels(SHAPE, 2), wait="accepted")
            assert client.status()["frames"]["in_flight"] == 2 and (client.snapshot() == LEVELS).all()
            time.sleep(0.2)
        assert client.blank().state == "presented" and (client.snapshot() == black).all()
    all_landed(client)
    assert client.fate(stuck.frame).state == client.fate(waiting.frame).state == "superseded"
    assert (client.snapshot() == black).all()
    assert client.show_levels(LEVELS).state == "presented"


@linux_only
def test_a_killed_server_restarts_on_its_port_and_clears_only_its_own_segments(tmp_path, client):
    def leased(client, pid=None):
        client.show_levels(LEVELS)
        assert client.transport == "shared_memory"
        return segments(pid)

    arguments, anothers = ["--rig", write_rig(tmp_path, SHAPE), "--display", "none"], leased(client)
    with serve_forked(*arguments) as (address, process):
        survivor = Client(address)
        stale = leased(survivor, process.pid)
        assert stale and anothers
        os.killpg(process.pid, signal.SIGKILL)  # with the helper that would have cleared up
    with serve_forked(*arguments, address=address), survivor:
        assert not any(path.exists() for path in stale) and all(path.exists() for path in anothers)
        assert leased(survivor) and (survivor.snapshot() == LEVELS).all()


@pytest.mark.parametrize("option", ["address", "events_address"])
def test_a_port_in_use_is_named_and_its_owner_is_left_alone(address, client, pipeline, option):
    client.show_levels(LEVELS)
    with refused("bad_address", address, "in use"):
        Server(pipeline, "none", **{"address": "tcp://127.0.0.1:*", option: address}).run(pytest.fail)
    assert (client.snapshot() == LEVELS).all() and client.show_levels(255 - LEVELS).state == "presented"


@linux_only
@pytest.mark.parametrize("streaming", [False, True])
def test_a_lost_x_server_ends_the_server_with_a_word_to_everyone(tmp_path, streaming):
    def stream():
        with pytest.raises(HoloserveError) as error:
            while True:
                client.show_levels(LEVELS)
        return error.value.code

    rig = write_rig(tmp_path, SHAPE, more='[calibration]\npanel = "ideal"')
    arguments = ["--rig", rig, "--display", "slm", "--screen", 0]
    with (
        one_monitor(200, 120) as display,
        serve_forked(*arguments, display=display) as (address, process),
        Client(address, timeout_s=2) as client,
        client.events(timeout_s=20) as events,
        ThreadPoolExecutor() as pool,
    ):
        client.show_levels(LEVELS)
        assert (framebuffer(display) == LEVELS).all()
        ending = pool.submit(stream) if streaming else None
        next(child for child in psutil.Process().children() if child.name() == "Xvfb").terminate()
        list(events)  # they end, and don't time out
        assert process.wait(20) == 1
        assert process.stderr.read().splitlines()[-1].startswith("holoserve: The connection to the desktop was lost")
        assert ending is None or ending.result() in ("stopping", "timeout")


@linux_only
def test_a_full_disk_and_full_shared_memory(tmp_path):
    """In a mount namespace, where the server's folder and its /dev/shm are real file systems with no room."""
    apart = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.run([*apart, "mount -t tmpfs none /dev/shm"]).returncode:
        pytest.skip("this system allows no mount namespace")
    text, disk = write_rig(tmp_path, SHAPE, "orap").read_text(), tmp_path / "disk"
    disk.mkdir()
    script = """mount -t tmpfs -o size=8k none /dev/shm; mount -t tmpfs -o size=4k none "$0"; cp "$0/../rig.toml" "$0"
        HOLOSERVE_CACHE="$0" exec "$@" """
    arguments, command = ["--rig", disk / "rig.toml", "--display", "none"], [*apart, script, disk, *HOLOSERVE]
    with serve_command(*arguments, command=command) as (address, process), Client(address) as client:
        with dealer(address) as raw:
            assert "No space left" in ask(raw, {"v": 1, "op": "lease", "nbytes": 99_000})["error"]["message"]
        client.show_levels(LEVELS)
        assert client.transport == "socket" and (client.snapshot() == LEVELS).all()
        client.configure(encoder={"refine": 1})
        with refused("bad_rig", "No space left", "unchanged"):
            client.save()
        inside = Path(f"/proc/{process.pid}/root")
        left = [*(inside / disk.relative_to("/")).iterdir(), *(inside / "dev/shm").glob("holoserve-*")]
        assert [path.read_text() for path in left] == [text]
        assert client.status()["unsaved"] and client.show_image(scene(40, 60)).state == "presented"


def damaged(content, count):
    """Cut short, emptied, and with one byte changed here and there."""
    yield from (content[: len(content) // 2], b"")
    for at in np.random.default_rng(0).integers(len(content), size=count):
        yield content[:at] + bytes([content[at] ^ 0x44]) + content[at + 1 :]


def test_a_kernel_is_compiled_again_if_its_cache_is_damaged_stale_or_full(tmp_path, monkeypatch):
    def fresh():
        @compiler.kernel
        def doubled(value):
            return 2 * value

        assert doubled(4) == 8
        return bool(doubled.stats.cache_hits)

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    assert [fresh(), fresh()] == [False, True]
    (path,) = tmp_path.rglob("*.kernel")
    for content in damaged(path.read_bytes(), 3):
        path.write_bytes(content)
        assert [fresh(), fresh()] == [False, True]
    monkeypatch.setattr(compiler, "_origin", lambda: b"other sources")
    assert [fresh(), fresh()] == [False, True]
    path.unlink()
    monkeypatch.setattr(Path, "write_bytes", lambda *_: os.write(-1, b""))
    assert [fresh(), fresh()] == [False, False]


def test_a_damaged_mask_is_made_again_if_it_is_cached_and_refused_if_it_is_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("HOLOSERVE_CACHE", str(tmp_path))
    shape, picture = (1, 16, 24), scene(8, 12)
    expected = make_pipeline(shape, "orap").encode("image", picture)
    (path,) = tmp_path.iterdir()
    refusals, whole = 0, path.read_bytes()
    for number, content in enumerate(damaged(whole, 150)):
        path.write_bytes(content)
        try:
            assert (make_pipeline(shape, "orap", masks=[str(path)]).encode("image", picture) == expected).all()
        except HoloserveError as error:
            refusals += error.code == "bad_mask" or pytest.fail(error.code)
        if number < 5:
            assert (make_pipeline(shape, "orap").encode("image", picture) == expected).all()
    assert refusals > 50


def test_a_damaged_model_is_refused_or_gives_the_same_light(tmp_path):
    shape, path, refusals = (1, 48, 64), tmp_path / "model.onnx", []
    field, whole = field_of(scene(48, 64))[1:2], (WEIGHTS / "iris-0.70.onnx").read_bytes()
    expected, digit = pipeline_of(shape, "shuffleresnet").encode("field", field), whole.rindex(b"[[0.") + 4
    for content in [whole[:digit] + b"0" + whole[digit + 1 :], *damaged(whole, 40)]:
        path.write_bytes(content)
        try:
            levels = pipeline_of(shape, "shuffleresnet", encoder={"models": [str(path)]}).encode("field", field)
            assert level_distance(levels, expected).max() <= 1
        except HoloserveError as error:
            refusals.append(error.message)
            assert error.code == "bad_model"
    assert "weights disagree" in refusals[0]
