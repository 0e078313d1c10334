"""The C++ client's use of the server's slots."""

import contextlib
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from helpers import ROOT, eventually, pipeline_of, segments, serving
from xservers import need

from holoserve.clients import Client
from holoserve.server.network import shared_memory as pool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks in /dev/shm")
SHAPE = (3, 120, 200)


def bytes_of(shape, seed):
    return ((np.arange(np.prod(shape)) + seed) % 251).astype(np.uint8).reshape(shape)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("g++")
    path, source = tmp_path_factory.mktemp("cpp") / "checks", ROOT / "tests/shared_memory_checks.cpp"
    strict = ["g++", "-std=c++17", "-pthread", "-Wall", "-Wextra", "-Werror", "-I", ROOT / "clients/cpp"]
    subprocess.run([*strict, source, "-lzmq", "-o", path], check=True)
    return path


@contextlib.contextmanager
def running(program, address, timeout_ms=20_000):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([program, address, str(timeout_ms)], text=True, **pipes) as process:

        def order(what, seed=0, size=SHAPE[1:]):
            print(what, *size, seed, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        order.mapped = lambda: [one for one in psutil.Process(process.pid).memory_maps() if "/shm/" in one.path]
        yield order
    assert process.returncode == 0


def test_a_slot_is_left_alone_while_the_server_reads_it(program, address, pipeline, client):
    render, began, go_on, read = pipeline.render, threading.Event(), threading.Event(), []

    def held_up(frame, *others):
        began.set()
        go_on.wait(20)
        read.append(frame.array.numpy().copy())
        return render(frame, *others)

    pipeline.render = held_up
    with running(program, address) as order:
        assert order("stream") == "shared accepted" and began.wait(20)
        for seed in range(1, 9):
            assert order("stream", seed) == "shared accepted"
            assert order("levels", 99, (200, 120)) == "wrong_shape"  # a refusal frees no slot
        assert len(order.mapped()) == 3
        go_on.set()
        eventually(lambda: len(read) == 2)
    assert (read[0] == bytes_of(SHAPE, 0)).all() and (read[1] == bytes_of(SHAPE, 8)).all()


def test_slots_grow_with_the_frames_and_none_is_left_behind(program, address, pipeline, client):
    with running(program, address) as order:
        assert order("image", 0, (20, 20)) == "socket presented"
        for size in [(200, 200), (1700, 1500), (300, 300)]:  # the largest is copied by two threads
            assert order("image", 1, size) == "shared presented"
            assert (client.snapshot() == pipeline.encode("image", bytes_of((*size, 3), 1))).all()
            assert len(order.mapped()) == len(segments()) == 1
        assert order("unshared", 2) == "socket presented" and (client.snapshot() == bytes_of(SHAPE, 2)).all()
    eventually(lambda: not segments())


@pytest.mark.parametrize("fault", ["another host", "a namesake segment", "a short segment", "a full pool"])
def test_without_shared_memory_frames_go_through_the_socket(program, address, client, monkeypatch, fault):
    create, leases = pool.Slot.create, []

    def spoiled(nbytes, *others):
        leases.append(slot := create(1 if fault == "a short segment" else nbytes, *others))
        if fault == "another host":
            slot.name += "0"
        elif fault == "a namesake segment":
            slot.nonce = "00" * 64
        return slot

    monkeypatch.setattr(pool.Slot, "create", spoiled)
    monkeypatch.setattr(pool, "POOL_BYTES", 1000 if fault == "a full pool" else pool.POOL_BYTES)
    with running(program, address) as order:
        for seed in range(2):
            assert order("levels", seed) == "socket presented" and (client.snapshot() == bytes_of(SHAPE, seed)).all()
        assert [slot.released for slot in leases] == [True] * (fault != "a full pool") and not order.mapped()


def test_it_outlives_a_restart_and_a_timeout_and_delivers_no_stale_frame(program):
    pipeline = pipeline_of(SHAPE)
    with contextlib.ExitStack() as stack:
        with serving(pipeline) as address:
            order = stack.enter_context(running(program, address, 1500))
            assert order("levels", 1) == "shared presented"
        for seed in (2, 3):
            with serving(pipeline, address), Client(address) as client:
                assert order("levels", seed) == "shared presented" and len(order.mapped()) == 1
                assert client.status()["frames"]["accepted"] == 1
                assert (client.snapshot() == bytes_of(SHAPE, seed)).all()
            assert seed == 3 or (order("levels", 9) == "timeout" and not order.mapped())
