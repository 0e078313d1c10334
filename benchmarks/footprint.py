"""Starting, idling, the cost of the mock window and of `watch`, and how time and memory grow with the pixels.

usage: python benchmarks/footprint.py   (with Xvfb)
"""

import contextlib
import math
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from common import HOLOSERVE, elapsed_ms, median_ms, print_header, print_row, rig_of
from PIL import Image

from holoserve.cli.benchmark.payloads import make_payload
from holoserve.cli.benchmark.processes import server, take_peak_mb, virtual_screen
from holoserve.clients import Client

IDLE_S = 20
SMALL, LARGE = (1216, 684), (3840, 2160)


def family(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def starting_and_idling(display):
    print_header("Server, RGB 1080p", "Ready, s", "Idle, share of a core", "With its helpers, MB")
    for name, kind in [("shuffleresnet", "none"), ("orap", "none"), ("dpm", "slm"), ("shuffleresnet", "mock")]:
        arguments, times_s = ["--display", kind, *["--screen", "0"] * (kind == "slm")], []
        for last in (False, False, False, True):  # the first warms the caches
            start = time.perf_counter()
            with server(rig_of(1920, 1080, name), *arguments, display=display) as (_, pid):
                times_s.append(time.perf_counter() - start)
                if last:
                    time.sleep(10)  # the mock draws its first picture
                    processes = family(pid)
                    before = sum(sum(one.cpu_times()[:2]) for one in processes)
                    time.sleep(IDLE_S)
                    share = (sum(sum(one.cpu_times()[:2]) for one in processes) - before) / IDLE_S
                    memory_mb = sum(one.memory_full_info().pss for one in processes) / 1e6
        print_row(f"{name}, --display {kind}", f"{np.median(times_s[1:]):.1f}", f"{share:.1%}", f"{memory_mb:.0f}")


def light_commands():
    print_header("Command", "Whole run, ms")
    with tempfile.TemporaryDirectory() as folder, server(rig_of(64, 64), "--display", "none") as (address, _):
        Image.new("RGB", (64, 64), "orange").save(picture := Path(folder, "small.png"))
        for words in (["--help"], ["status", "--connect", address], ["send", picture, "--connect", address]):
            print_row(
                words[0], f"{median_ms(subprocess.run, [HOLOSERVE, *words], check=True, capture_output=True):.0f}"
            )


def streaming_ms(client, fields):
    """The mean time a frame, back to back, so that a window never has a free core."""
    start, frames = time.perf_counter(), 0
    while time.perf_counter() < start + 2:
        client.show_field(fields[frames % len(fields)])
        frames += 1
    return 1e3 * (time.perf_counter() - start) / frames


def windows(display):
    print_header("Stream of RGB 1080p fields, ms a frame", "No window", "The mock", "`watch`")
    for name in ("dpm", "shuffleresnet"):
        rig, rounds = rig_of(1920, 1080, name), []
        fields = make_payload("field", rig, rig.shape).arrays
        with contextlib.ExitStack() as stack:
            addresses = [
                stack.enter_context(server(rig, "--display", one, display=display))[0] for one in ("none", "mock")
            ]
            bare, mock = (stack.enter_context(Client(address, 60)) for address in addresses)
            command = [HOLOSERVE, "watch", "--connect", addresses[0]]
            watcher = stack.enter_context(subprocess.Popen(command, env=os.environ | {"DISPLAY": display}))
            stack.callback(watcher.kill)
            time.sleep(10)
            for _ in range(5):
                watcher.send_signal(signal.SIGCONT)
                watched = streaming_ms(bare, fields)
                watcher.send_signal(signal.SIGSTOP)
                rounds.append([streaming_ms(bare, fields), streaming_ms(mock, fields), watched])
                time.sleep(2)  # the mock finishes its last picture
        print_row(name, *(f"{one:.1f}" for one in np.median(rounds, axis=0)))


def cost(size, name, payload_name):
    with server(rig_of(*size, name), "--display", "none") as (address, pid), Client(address, 60) as client:
        payload = make_payload(payload_name, rig_of(*size), client.status()["encoder"]["field_shape"])
        take_peak_mb(pid)
        times = [elapsed_ms(client.show, payload.kind, array, **payload.options) for array in payload.arrays * 3]
        return np.median(times[1:]), take_peak_mb(pid)


def growth():
    small, large = math.prod(SMALL), math.prod(LARGE)
    allowed = large * math.log(large) / (small * math.log(small))
    print_header(f"{large / small:.1f} times the pixels; n log n is {allowed:.1f}", "ms", "Times", "Peak MB", "Times")
    for case in [
        ("dpm", "field"),
        ("dpm", "picture"),
        ("dpm", "rgb-d"),
        ("shuffleresnet", "field"),
        ("orap", "picture"),
    ]:
        (ms, mb), (more_ms, more_mb) = cost(SMALL, *case), cost(LARGE, *case)
        cells = f"{ms:.1f} to {more_ms:.0f}", f"{more_ms / ms:.1f}", f"{mb} to {more_mb}", f"{more_mb / mb:.1f}"
        print_row(", ".join(case), *cells)


if __name__ == "__main__":
    light_commands()
    with virtual_screen(rig_of(1920, 1080)) as screen:
        starting_and_idling(screen)
        windows(screen)
    growth()
