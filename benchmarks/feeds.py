"""The ways in that `holoserve bench` leaves out, at RGB 1080p with dpm, and the cost of layers.

usage: python benchmarks/feeds.py   (with a screen, g++ and GNU Octave)
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import scipy.io
from common import HOLOSERVE, median_ms, print_header, print_row, rig_of

from holoserve.cli.benchmark.payloads import make_payload
from holoserve.cli.benchmark.processes import server
from holoserve.clients import Client
from holoserve.clients.demo_scene import DemoScene
from holoserve.clients.slmsuite import Holoserve

RIG = rig_of(1920, 1080)
CLIENTS = Path(__file__).parents[1] / "clients"
CPP = """#include <chrono>
#include <iostream>
#include "holoserve.hpp"
int main(int, char** arguments) {
  holoserve::Client slm(arguments[1]);
  const auto shape = slm.shape();
  std::vector<std::complex<float>> field(shape.size(), 0.5f);
  slm.show_field(field.data(), shape);
  const auto start = std::chrono::steady_clock::now();
  for (int count = 0; count < 20; ++count) slm.show_field(field.data(), shape);
  std::cout << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / 20;
}"""
OCTAVE = """pkg load instrument-control; addpath('{}'); slm = holoserve.Client('{}'); load('field.mat');
slm.show_field(U); tic; for count = 1:5, slm.show_field(U); end; disp(200 * toc)"""
LAYERED = """import resource, sys, time, numpy as np
from holoserve.pipeline import Pipeline, Rig
pipeline = Pipeline(Rig().merged(encoder={"name": "dpm", "layers": int(sys.argv[1])}), "cpu")
picture, depth_mm, times = np.full((1080, 1920, 3), 99, np.uint8), np.tile(np.linspace(5, 15, 1920), (1080, 1)), []
for frame in range(4):  # the depths move, as a scene's do
    start = time.perf_counter()
    pipeline.encode("image", picture, depth_mm=depth_mm * (1 + frame / 50))
    times.append(time.perf_counter() - start)
print(round(1e3 * np.median(times[1:])), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000)"""


def output_of(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True).stdout


def write_files(folder):
    picture, field = DemoScene(1920, 1080).frame(1.0)[0], make_payload("field", RIG, RIG.shape).arrays[0]
    scipy.io.savemat(folder / "field.mat", {"U": np.moveaxis(field, 0, -1)})
    with av.open(folder / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 30, width=1920, height=1080, pix_fmt="yuv420p")
        for shift in range(90):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, 8 * shift, 1), "rgb24")))
        container.mux(stream.encode())
    (folder / "timed.cpp").write_text(CPP)
    output_of("g++", "-O2", "-std=c++17", "-I", CLIENTS / "cpp", "timed.cpp", "-lzmq", "-o", "timed", cwd=folder)


def routes(folder, address):
    command = HOLOSERVE, "send", folder / "field.mat", "--connect", address
    yield "`holoserve send field.mat`, the whole command", median_ms(output_of, *command)
    start, shown = time.perf_counter(), output_of(HOLOSERVE, "send", folder / "clip.mp4", "--connect", address)
    yield "`holoserve send clip.mp4`, between frames shown", 1e3 * (time.perf_counter() - start) / int(shown.split()[0])
    yield "C++, a field", float(output_of(folder / "timed", address))
    yield (
        "Octave, a field",
        float(output_of("octave-cli", "--eval", OCTAVE.format(CLIENTS / "matlab", address), cwd=folder)),
    )
    slm = Holoserve(address, laser=1, wait="presented")
    yield "slmsuite's `set_phase`", median_ms(slm.set_phase, np.random.default_rng(0).uniform(0, 6, slm.shape))
    slm.close()
    for options in ([], ["--field"]):
        said = output_of(
            sys.executable, "-m", "holoserve.clients.renderer", "--connect", address, "--frames", "8", *options
        )
        yield (
            f"The rendering app{' with --field' * bool(options)}, between frames sent",
            1e3 / float(re.search(r"at (\S+)", said)[1]),
        )


def encrypted(folder):
    output_of(HOLOSERVE, "keys", folder)
    with (
        server(RIG, "--display", "none", "--key", str(folder / "server.key")) as (address, _),
        Client(address, shared_memory=False, key=folder / "client.key") as client,
    ):
        payloads = {name: make_payload(name, RIG, RIG.shape) for name in ("field", "picture")}
        return [
            (f"Python over TCP with keys, a {name}", median_ms(client.show, one.kind, one.arrays[0]))
            for name, one in payloads.items()
        ]


if __name__ == "__main__":
    print_header("Layers", "ms", "Peak memory, MB")  # first, since a child inherits its parent's peak
    for count in (2, 8, 32):
        print_row(count, *output_of(sys.executable, "-c", LAYERED, str(count)).split())
    with tempfile.TemporaryDirectory() as folder, server(RIG, "--display", "none") as (address, _):
        write_files(Path(folder))
        print_header("Route", "ms")
        for name, elapsed_ms in [*routes(Path(folder), address), *encrypted(Path(folder))]:
            print_row(name, f"{elapsed_ms:.{int(elapsed_ms < 50)}f}")
