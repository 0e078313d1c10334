"""The C++ client's slots, against a real server."""

import contextlib
import dataclasses
import subprocess
import sys

import pytest
from helpers import ROOT, eventually, pipeline_of, segments, serving
from xservers import need

from holoserve.clients import Client
from holoserve.server.network import shared_memory as pool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="looks in /dev/shm")

SHAPE = (1, 256, 300)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("g++")
    path = tmp_path_factory.mktemp("cpp") / "slots"
    source = ROOT / "tests/client_slots.cpp"
    subprocess.run(["g++", "-std=c++17", "-I", ROOT / "clients/cpp", source, "-lzmq", "-o", path], check=True)
    return path


@contextlib.contextmanager
def cpp_client(program, address):
    """Yields a call that shows one level everywhere, and the process id. At the end the process is killed."""
    with subprocess.Popen([program, address], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def show(level, wait="presented"):
            print(level, wait, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        try:
            yield show, process.pid
        finally:
            process.kill()


def on_panel(address):
    with Client(address) as client:
        return set(client.snapshot().flat)


def test_it_writes_into_no_slot_that_the_server_holds_and_leaves_none_behind(program):
    """The server keeps the latest frame's slot for a redraw, and refuses a frame in any slot that it holds."""
    with serving(pipeline_of(SHAPE)) as address:
        with cpp_client(program, address) as (show, pid):
            assert {show(level, "accepted") for level in range(50)} == {show(50)} == {"shared_memory"}
            assert on_panel(address) == {50}
            leased = segments(pid)
            assert 2 <= len(leased) <= 3
        eventually(lambda: not any(path.exists() for path in leased), timeout_s=10)


@pytest.mark.parametrize("fault", ["another host", "a namesake segment", "a full pool"])
def test_without_shared_memory_frames_go_through_the_socket(program, monkeypatch, fault):
    create, changes = pool.Slot.create, {"name": "holoserve-00"} if fault == "another host" else {"nonce": "00" * 64}
    monkeypatch.setattr(pool.Slot, "create", lambda *given: dataclasses.replace(create(*given), **changes))
    if fault == "a full pool":
        monkeypatch.setattr(pool, "POOL_BYTES", 1000)
    with serving(pipeline_of(SHAPE)) as address, cpp_client(program, address) as (show, pid):
        assert [show(7), show(8)] == ["socket"] * 2
        assert on_panel(address) == {8}
        assert not segments(pid) and not segments()


def test_it_leases_again_from_a_server_that_has_restarted_with_any_size(program):
    with contextlib.ExitStack() as first:
        address = first.enter_context(serving(pipeline_of(SHAPE)))
        with cpp_client(program, address) as (show, pid):
            assert show(1) == "shared_memory"
            first.close()
            for level, shape in (2, SHAPE), (3, (3, 256, 300)):
                with serving(pipeline_of(shape), address):
                    assert show(level) == "shared_memory"
                    assert on_panel(address) == {level}
                    assert segments(pid) == segments()


def test_a_client_that_is_assigned_another_gives_up_its_slots(program):
    with serving(pipeline_of(SHAPE)) as address, cpp_client(program, address) as (show, pid):
        assert show(1) == "shared_memory"
        (first,) = segments(pid)
        assert show(2, "anew") == "shared_memory"
        assert on_panel(address) == {2}
        eventually(lambda: not first.exists(), timeout_s=10)
