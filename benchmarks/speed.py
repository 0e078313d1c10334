"""Round trips through a real server, beside plain PyTorch's encoding alone, and the mock window's cost.

usage: python benchmarks/speed.py   (with a screen, for the mock)
"""

import contextlib
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import HOLOSERVE, print_header, print_row

from holoserve.clients import Client
from holoserve.clients.demo_scene import DemoScene
from holoserve.pipeline import Rig
from holoserve.pipeline.evaluation.comparison import field_for

SIZES = ((512, 512), (1920, 1080), (3840, 2160))
REPEATS = 15


@contextlib.contextmanager
def server(width, height, display):
    with tempfile.TemporaryDirectory() as folder:
        rig = Path(folder, "rig.toml")
        rig.write_text(f'[slm]\nwidth = {width}\nheight = {height}\n[encoder]\nname = "dpm"')
        command = [HOLOSERVE, "serve", "--rig", rig, "--display", display, "--bind", "tcp://127.0.0.1:*"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield re.search(r"ready on (\S+)", process.stdout.readline())[1]
            finally:
                process.terminate()


def inputs(width, height):
    picture, depth_mm = DemoScene(width, height).frame(1.0)
    amplitude = torch.tensor(picture).permute(2, 0, 1) / 255
    return picture, depth_mm, field_for(amplitude, Rig().beams, 10).numpy()


def median_ms(call, *arguments, **options):
    times = []
    for _ in range(REPEATS + 2):
        time.sleep(0.05)  # for torch's threads to stop spinning
        start = time.perf_counter()
        call(*arguments, **options)
        times.append(time.perf_counter() - start)
    return 1e3 * np.median(times[2:])


def plain_double_phase(field, signs):
    for plane in torch.from_numpy(field):
        amplitude = plane.abs()
        radians = plane.angle() + signs * (amplitude / amplitude.max()).acos()
        (radians * (128 / torch.pi)).round().remainder(256).byte()


def round_trips(width, height):
    picture, depth_mm, field = inputs(width, height)
    signs = 1.0 - 2 * ((torch.arange(height)[:, None] + torch.arange(width)) % 2)
    times = {"Plain PyTorch double phase, no server": median_ms(plain_double_phase, field, signs)}
    with server(width, height, "none") as address, Client(address, 60) as client:
        times["Levels"] = median_ms(client.show_levels, client.snapshot())
        times["Phase"] = median_ms(client.show_phase, np.angle(field))
        with Client(address, 60, shared_memory=False) as remote:
            times["Field, dpm, over TCP"] = median_ms(remote.show_field, field)
        for name in ("dpm", "shuffleresnet"):
            client.configure(encoder={"name": name})
            times[f"Field, {name}"] = median_ms(client.show_field, field)
            times[f"Picture, {name}"] = median_ms(client.show_image, picture)
        client.configure(encoder={"name": "dpm"})
        times["Picture with depth, dpm"] = median_ms(client.show_image, picture, depth_mm=depth_mm)
        client.configure(encoder={"refine": 3})
        times["Field, dpm, refine 3"] = median_ms(client.show_field, field)
        client.configure(encoder={"name": "orap", "refine": 0})
        times["Picture, orap"] = median_ms(client.show_image, picture)
    return times


def streaming_ms(client, field):
    """The mean time a frame, back to back, so that the mock never has a free core."""
    start, frames = time.perf_counter(), 0
    while time.perf_counter() < start + 2:
        client.show_field(field)
        frames += 1
    return 1e3 * (time.perf_counter() - start) / frames


def mock_cost(width, height):
    field = inputs(width, height)[2]
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(server(width, height, display)) for display in ("none", "mock")]
        clients = [stack.enter_context(Client(address, 60)) for address in addresses]
        for name in ("dpm", "shuffleresnet"):
            rounds = []
            for client in clients:
                client.configure(encoder={"name": name})
            for _ in range(5):
                rounds.append([streaming_ms(client, field) for client in clients])
                time.sleep(1)  # the mock finishes its last picture
            none, mock = np.median(rounds, axis=0)
            print_row(f"{width} x {height}, {name}", f"{none:.1f}", f"{mock:.1f}", f"{mock / none - 1:+.0%}")


if __name__ == "__main__":
    print_header("Stream", "none, ms", "mock, ms", "Cost")
    for size in SIZES[:2]:
        mock_cost(*size)
    columns = [round_trips(*size) for size in SIZES]
    print_header("RGB frame", *(f"{width} x {height}" for width, height in SIZES))
    for name in columns[0]:
        print_row(name, *(f"{column[name]:.1f}" for column in columns))
