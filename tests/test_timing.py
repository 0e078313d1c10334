"""Settling, holds, sequences, colours in turn, and vsync."""

import contextlib
import itertools
import json
import math
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from helpers import GREETING, eventually, pipeline_of, refused, serving
from physics import random_levels, scene

from holoserve.calibration.bench import Bench
from holoserve.clients import Client
from holoserve.server import server
from holoserve.server.displays.display import Display
from holoserve.server.displays.refresh import Refresh, measure_refresh
from holoserve.server.displays.schedule import Player, Turns
from holoserve.server.network import operations

MONO, RGB, SHAPE = (1, 32, 48), (3, 32, 48), (3, 120, 200)
HZ = 20  # slow enough for a busy test machine to keep up


class ScannedPanel(Display):
    """Its swaps wait for a refresh. It notes each one's number and first level, and stalls when told to."""

    def __init__(self):
        self.refresh, self.swaps, self.stalls = Refresh(HZ, vsync=True), [], {}
        self.trouble = self.black = None

    def fault(self):
        return self.trouble

    def set_black(self, black):
        self.black = black

    def swap(self, levels):
        time.sleep(self.stalls.pop(int(levels[0, 0, 0]), 0) / HZ)
        refresh = math.floor(time.perf_counter() * HZ) + 1
        time.sleep(max(0, refresh / HZ - time.perf_counter()))
        self.swaps.append((refresh, int(levels[0, 0, 0])))


@contextlib.contextmanager
def scanned(monkeypatch, pipeline):
    panel = ScannedPanel()
    monkeypatch.setattr(server, "open_display", lambda *arguments: panel)
    with serving(pipeline) as address, Client(address) as client:
        yield panel, client


def flat(shape, *levels):
    return np.broadcast_to(np.reshape(levels, (-1, 1, 1)), shape).astype(np.uint8)


@contextlib.contextmanager
def lagging_bench():
    """Yields a call that shows patterns in turn, and counts the captures that are of an earlier one."""
    bench = Bench((64, 64), [520], 256, seed=3)
    bench.latency_s, bench.relaxation_s = 0.006, 0.001
    patterns = [np.tile(np.repeat([0, 110], width), (1, 64, 64))[..., :64].astype(np.uint8) for width in (4, 8, 64)]
    with serving(pipeline_of((1, 64, 64), slm={"settle_ms": 13}), bench=bench) as address, Client(address) as client:

        def is_stale(index, state, pause_s):
            time.sleep(pause_s)
            assert client.show_levels(patterns[index], state).state == state
            return np.abs(client.capture(exposure=5) - references[index]).max() > 25

        references = [
            client.show_levels(one) and (time.sleep(0.1) or client.capture(exposure=5).astype(int)) for one in patterns
        ]
        with client.hold():
            yield lambda count, state, pause_s=0: sum(is_stale(turn % 3, state, pause_s) for turn in range(count))


def test_a_thousand_settled_captures_on_a_lagging_bench_are_never_stale():
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(3) as pool:
        benches = [stack.enter_context(lagging_bench()) for _ in range(3)]  # which wait side by side
        assert list(pool.map(lambda stale: stale(336, "settled"), benches)) == [0] * 3
        # The lag is real. With no pause, it could span a whole round of patterns and so pass for none.
        assert benches[0](60, "presented", pause_s=0.013) > 30


def test_a_hold_keeps_others_off_and_only_blank_overrules_it(client, address):
    with Client(address) as other:
        with client.hold():
            client.show_levels(random_levels(SHAPE))
            for intrude in (
                lambda: other.show_levels(flat(SHAPE, 1)),
                lambda: other.show_pattern("f"),
                other.hold().__enter__,
                lambda: other.configure(optics={"iris": 0.5}),
            ):
                with refused("held"):
                    intrude()
            assert other.status()["held"] and (other.snapshot() == random_levels(SHAPE)).all()
        assert other.show_levels(flat(SHAPE, 1)).state == "presented"
        with refused("hold_lost", "Repeat"), client.hold():
            other.blank()
            with refused("hold_lost"):  # it must not light the panel again unawares
                client.show_levels(random_levels(SHAPE))
        assert client.show_levels(random_levels(SHAPE)).state == "presented"


def test_a_hold_begins_only_once_earlier_frames_have_landed(client, address, pipeline):
    render = pipeline.render
    pipeline.render = lambda *arguments: time.sleep(0.3) or render(*arguments)
    with Client(address) as other:
        other.show_levels(flat(SHAPE, 9), wait="accepted")
        with client.hold():
            assert (client.snapshot() == 9).all()


def test_a_hold_outlasts_silence_and_ends_when_its_client_dies(client, address):
    program = f"from holoserve.clients import Client\nwith Client({address!r}).hold(): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        for _ in range(20):  # others come and go, and reuse each other's descriptors
            with Client(address) as passer_by:
                assert passer_by.status()["held"]
        holder.kill()
        eventually(lambda: not client.status()["held"], timeout_s=2)
    assert client.show_levels(flat(SHAPE, 1)).state == "presented"


def test_a_sequence_plays_in_order_for_whole_refreshes_and_reports_each_miss(monkeypatch):
    with scanned(monkeypatch, pipeline_of(MONO)) as (panel, client), client.events(5, newest_only=False) as events:
        assert client.upload("levels", (flat(MONO, level) for level in (10, 11, 12, 13))) == 4
        assert len(panel.swaps) == 1 and client.status()["frames"]["accepted"] == 0
        panel.stalls[12] = 2.3
        client.play(refreshes=3, repeats=2)
        report = client.played()
        starts = [next(group) for _, group in itertools.groupby(panel.swaps[1:], lambda swap: swap[1])]
        assert [level for _, level in starts] == [10, 11, 12, 13] * 2
        assert np.diff([refresh for refresh, _ in starts]).tolist() == [3, 5, 3, 3, 3, 3, 3]
        assert (report.shown, report.finished, report.missed_refreshes, report.late) == (8, True, 2, [(1, 2)])
        assert [event.index for event in itertools.islice(events, 6)] == [0, 0, 0, 1, 1, 1]
        assert (client.snapshot() == 13).all() and client.status()["frames"]["presented"] == 8


def test_a_sequence_is_encoded_like_single_frames_and_paced_without_vsync(client, pipeline, cpu_and_cuda):
    pictures = [scene(120, 200, seed) for seed in range(3)]
    client.upload("image", pictures, distance_mm=4)
    start = time.monotonic()
    client.play(refreshes=6)
    assert not client.played().vsync and time.monotonic() - start > 17 / 60
    assert (client.snapshot() == pipeline.encode("image", pictures[2], distance_mm=4)).all()


def test_what_stops_or_refuses_a_sequence(client, address, monkeypatch):
    frames = [flat(SHAPE, level) for level in range(3)]
    with Client(address) as other:
        client.upload("levels", frames)
        for stop in (other.blank, lambda: client.show_levels(random_levels(SHAPE))):
            client.play(repeats=10**6)
            with refused("held", "sequence"):
                other.show_levels(frames[0])
            assert stop().state == "presented" and not client.played().finished and np.ptp(client.snapshot())
        other.upload("levels", frames)
        other.play(repeats=10**6)
    eventually(lambda: not client.status()["playing"])
    client.configure(optics={"iris": 0.5})
    with refused("bad_sequence", "rig has changed"):
        client.play()
    monkeypatch.setattr(operations, "SEQUENCE_BYTES", 2 * frames[0].nbytes)
    with refused("too_large", "2 frames"):
        client.upload("levels", frames)
    with refused("bad_sequence"):  # never a part of one
        client.play()


def test_colours_take_turns_under_a_fast_stream_and_the_event_is_right_after_a_missed_refresh(monkeypatch):
    pipeline = pipeline_of(RGB, slm={"channel": "green", "colour_mode": "sequential"})
    with scanned(monkeypatch, pipeline) as (panel, client), client.events(5, newest_only=False) as events:
        first, done = client.show_levels(flat(RGB, 10, 11, 12)).frame, threading.Event()
        panel.stalls[11] = 1.3
        threading.Timer(0.8, done.set).start()
        while not done.wait(0.01):
            client.show_levels(flat(RGB, 10, 11, 12), wait="accepted")
        swaps = [swap for swap in panel.swaps if swap[1] in (10, 11, 12)]
        heard = list(itertools.islice((event for event in events if event.frame >= first), len(swaps)))
        assert [event.laser for event in heard] == [level - 10 for _, level in swaps]
        assert all((after.laser - before.laser) % 3 == 1 for before, after in itertools.pairwise(heard))
        gaps = np.diff([refresh for refresh, _ in swaps])
        assert gaps.max() > 1 and [event.missed for event in heard[1:]] == (gaps - 1).tolist()
        signal = client.snapshot("signal")
        assert signal[1, 0, 0] in (10, 11, 12) and not signal[[0, 2]].any()
        client.configure(colour={"only": "blue"})
        alone = client.blank().frame
        assert {event.laser for event in itertools.islice((one for one in events if one.frame == alone), 4)} == {2}


@pytest.mark.parametrize(("colour_refreshes", "masks", "missing"), [(1, 1, 0), (2, 1, 0), (1, 2, 0), (2, 1, 3)])
def test_the_schedule_gives_each_frame_every_colour_and_mask(colour_refreshes, masks, missing):
    pipeline = pipeline_of(RGB, slm={"colour_mode": "sequential", "colour_refreshes": colour_refreshes})
    player, turns, seen = Player([torch.zeros(masks)] * 3, pipeline, None, 2), Turns(), []
    turns.take(pipeline.rig, 1)  # it starts within a colour
    turns.begin_colour(pipeline.rig)
    while not player.due or player.upcoming is not None:
        if player.due:
            turns.begin_frame()
            seen.append([])
        seen[-1].append(turns.take(pipeline.rig, masks))
        player.swapped(1 + missing * (len(seen) == len(seen[-1]) == 2))
    whole = [(mask, laser) for mask in range(masks) for laser in (1, 2, 0) for _ in range(colour_refreshes)]
    assert seen == [whole] * 6 and player.report.late == [(1, missing)] * bool(missing)


def test_a_sequence_in_sequential_colour_lights_every_laser_for_each_frame():
    with serving(pipeline_of(RGB, slm={"colour_mode": "sequential"})) as address, Client(address) as client:
        client.upload("levels", [flat(RGB, level) for level in range(4)])
        with refused("bad_sequence", "multiple of 3"):
            client.play(refreshes=2)
        with client.events(5, newest_only=False) as events:
            client.play()
            assert client.played().finished
            heard = list(itertools.islice((event for event in events if event.index is not None), 12))
    assert sorted((event.index, event.laser) for event in heard) == list(itertools.product(range(4), range(3)))


def test_while_the_screen_has_a_fault_frames_fail_and_no_laser_is_named(monkeypatch):
    pipeline = pipeline_of(RGB, slm={"colour_mode": "sequential", "settle_ms": 5000})
    with scanned(monkeypatch, pipeline) as (panel, client), client.events(5) as events, ThreadPoolExecutor() as pool:
        black = client.snapshot()
        client.upload("levels", [flat(RGB, 9)])
        settling = pool.submit(client.show_levels, flat(RGB, 7), "settled")
        eventually(lambda: panel.swaps[-1][1] == 7)
        panel.trouble = "It is locked."
        wait([settling])
        for attempt in (
            settling.result,
            lambda: client.show_levels(flat(RGB, 8)),
            lambda: client.play() or client.played(),
        ):
            with refused("bad_screen", "It is locked."):
                attempt()
        assert (client.snapshot() == 7).all() and client.status()["screen_fault"] == "It is locked."
        assert next(event for event in events if event.fault).laser is None
        with refused("bad_screen"):
            client.blank()
        assert (client.snapshot() == black).all()
        panel.trouble = None
        assert client.show_levels(flat(RGB, 8)).state == "presented" and not client.status()["screen_fault"]
        client.configure(calibration={"panel": "typical"})
        client.blank()
        eventually(lambda: panel.black is not None)
        assert (panel.black.numpy() == client.snapshot()[:1]).all() and (client.snapshot() != black).any()


def test_a_slow_configure_cannot_land_inside_anothers_hold(client, address, pipeline):
    begun, finish, reconfigured = threading.Event(), threading.Event(), pipeline.reconfigured
    pipeline.reconfigured = lambda sections: begun.set() or (finish.wait(30) and reconfigured(sections))
    with Client(address) as other, ThreadPoolExecutor() as pool:
        configuring = pool.submit(other.configure, steering={"x_deg": 0.5})
        assert begun.wait(10)
        with client.hold():
            finish.set()
            with refused("held"):
                configuring.result()
            assert client.show_levels(flat(SHAPE, 1)).revision == 0


@pytest.mark.parametrize("late", [{"op": "fate", "frame": 1}, {"op": "hold"}])
def test_the_last_words_of_a_departed_client_end_no_hold_and_keep_none(address, client, pipeline, late):
    """While the server is busy, one client leaves with requests unread, and the next gets its descriptor."""

    def say(link, *headers):
        link.connect(("127.0.0.1", int(address.rpartition(":")[2])))
        link.sendall(GREETING)
        time.sleep(0.1)
        for text in (json.dumps({"v": 1} | header).encode() for header in headers):
            link.sendall(bytes([0, len(text)]) + text)
        time.sleep(0.1)

    check, entered, opened = pipeline.check, threading.Event(), threading.Event()
    pipeline.check = lambda *given, **options: entered.set() or (opened.wait(30) and check(*given, **options))
    with ThreadPoolExecutor() as pool, socket.socket() as departing, socket.socket() as successor:
        showing = pool.submit(client.show_levels, flat(SHAPE, 1), "accepted")
        assert entered.wait(10)
        say(departing, *[late] * 3)
        departing.shutdown(socket.SHUT_RDWR)
        time.sleep(0.1)
        say(successor, {"op": "status" if late["op"] == "hold" else "hold"})
        opened.set()
        assert showing.result()
        time.sleep(0.2)
        assert client.status()["held"] == (late["op"] != "hold")


def test_the_events_end_when_the_server_stops():
    with serving(pipeline_of(MONO)) as address, Client(address) as client:
        events = client.events(5, newest_only=False)
        frame = client.blank().frame
    with events:
        assert [(event.frame, event.laser) for event in events] == [(frame, None)]


@pytest.mark.parametrize("swap", ["waits", "returns at once", "is merely slow"])
def test_vsync_is_measured(swap):
    swaps = {
        "waits": lambda: time.sleep(0.02 - time.perf_counter() % 0.02),
        "returns at once": lambda: time.sleep(0.001),
        "is merely slow": lambda: time.sleep(0.02),
    }
    assert measure_refresh(swaps[swap], 50, 60).vsync == (swap == "waits")


def test_a_frame_is_redrawn_after_a_fault_of_the_screen_has_passed(monkeypatch):
    with scanned(monkeypatch, pipeline_of(MONO)) as (panel, client):
        client.show_phase(flat_phase := np.zeros(MONO))
        panel.trouble = "A window covers it."
        eventually(lambda: client.status()["screen_fault"])
        with refused("not_redrawn", panel.trouble):
            client.configure(steering={"x_deg": 0.2}, redraw=True)
        panel.trouble = None
        eventually(lambda: not client.status()["screen_fault"])
        client.configure(steering={"x_deg": 0.4}, redraw=True)
        assert (client.snapshot() == pipeline_of(MONO, steering={"x_deg": 0.4}).encode("phase", flat_phase)).all()
