"""The tables of the other ways in, and of the windows that watch a stream. They need a checkout."""

import contextlib
import itertools
import sys
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import scipy.io

from holoserve.cli.benchmark.manual import Table, short, sized, title
from holoserve.cli.benchmark.payloads import PANELS, make_payload, on_panel
from holoserve.cli.benchmark.processes import HOLOSERVE, output_of, running, server, virtual_screen
from holoserve.cli.benchmark.timing import LEAST_FRAMES, median_ms, repeat, summary
from holoserve.clients import Client, HoloserveError
from holoserve.clients.demo_scene import DemoScene
from holoserve.pipeline import Rig

CLIENTS = Path(__file__).parents[2] / "clients"
CPP = """#include "holoserve.hpp"
int main(int, char** arguments) {
  holoserve::Client slm(arguments[1]);
  const bool shared = arguments[2] == std::string("shared");
  slm.use_shared_memory(shared);
  const auto shape = slm.shape();
  std::vector<std::complex<float>> field(shape.size(), 0.5f);
  do slm.show_field(field.data(), shape);
  while (shared == (slm.transport() == holoserve::Transport::shared_memory));
  throw std::runtime_error("The C++ client could not use shared memory.");
}"""
OCTAVE = """crash_dumps_octave_core(false); pkg load instrument-control; addpath('{}'); load('{}');
slm = holoserve.Client('{}'); while true, slm.show_field(U); end"""
SCREEN, WATCHED_ROW = (720, 1280), 200  # that row crosses the pictures of a window in the screen's corner
PATIENCE_S = 60


def _write_files(folder: Path, rig: Rig) -> None:
    import av

    picture = DemoScene(rig.slm.width, rig.slm.height).frame(1.0)[0]
    scipy.io.savemat(folder / "field.mat", {"U": np.moveaxis(make_payload("field", rig).frames[0]["array"], 0, -1)})
    with av.open(folder / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", 30, width=rig.slm.width, height=rig.slm.height, pix_fmt="yuv420p")
        for shift in range(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, 8 * shift, 1), "rgb24")))
        container.mux(stream.encode())
    (source := folder / "stream.cpp").write_text(CPP)
    output_of("g++", "-O2", "-std=c++17", "-pthread", "-I", CLIENTS / "cpp", source, "-lzmq", "-o", folder / "stream")
    output_of(*HOLOSERVE, "keys", folder)


def _between_frames_ms(client: Client, command: tuple[str | Path, ...], display: str, seconds: float) -> float:
    """The mean time between the frames that a program gets shown, after its first two."""
    client.blank()
    times_s = []
    with client.events(PATIENCE_S, newest_only=False) as events, running(*command, display=display):
        for event in itertools.islice(events, 1, None):
            times_s.append(event.time_s)
            if len(times_s) > LEAST_FRAMES and times_s[-1] > times_s[0] + seconds:
                break
    return 1e3 * float(np.diff(times_s).mean())


def _call_ms(call: Callable[..., object], items: list[np.ndarray] | list[str], seconds: float) -> float:
    return median_ms(summary(repeat(call, list(items), seconds)))


def _ways_in(rig: Rig, folder: Path, display: str, seconds: float) -> Iterator[tuple[str, float]]:
    from holoserve.clients.slmsuite import Holoserve

    with server(rig, "--display", "none", "--backend", "cpu") as (address, _), Client(address) as client:
        app = sys.executable, "-m", "holoserve.clients.renderer", "--connect", address
        send, field = (*HOLOSERVE, "send", "--connect", address), str(folder / "field.mat")
        programs: dict[str, tuple[str | Path, ...]] = {
            "The rendering app, RGB-D": app,
            "The rendering app with `--field`": (*app, "--field"),
            "A video of 30 frames a second": (*send, folder / "clip.mp4", "--loop"),
            "C++ with shared memory, a field": (folder / "stream", address, "shared"),
            "C++ over TCP, a field": (folder / "stream", address, "tcp"),
            "Octave, a field": ("octave-cli", "--eval", OCTAVE.format(CLIENTS / "matlab", field, address)),
        }
        for name, command in programs.items():
            yield name, _between_frames_ms(client, command, display, seconds)
        yield "`holoserve send field.mat`, the whole command", _call_ms(lambda one: output_of(*send, one), [field], 0)
        with contextlib.closing(Holoserve(address, laser=1, wait="presented")) as slm:
            phases = [frame["array"][1] for frame in make_payload("phase", rig).frames]
            yield "slmsuite's `set_phase`", _call_ms(slm.set_phase, phases, seconds / 2)
    with (
        server(rig, "--display", "none", "--backend", "cpu", "--key", str(folder / "server.key")) as (address, _),
        Client(address, shared_memory=False, key=folder / "client.key") as client,
    ):
        for payload, name, show in (
            ("field", "field", client.show_field),
            ("half-field", "field in half precision", client.show_field),
            ("picture", "picture", client.show_image),
        ):
            arrays = [frame["array"] for frame in make_payload(payload, rig).frames]
            yield f"Python over TCP with keys, a {name}", _call_ms(show, arrays, seconds / 2)


def ways_in(options: Namespace) -> Table:
    rig, rows = sized(options), defaultdict(list)
    yield f"{title(rig)}, dpm", "Ideal / calibrated, ms a frame"
    with TemporaryDirectory() as folder, virtual_screen(SCREEN) as display:
        _write_files(Path(folder), rig)
        for panel in PANELS:
            with on_panel(rig, panel) as placed:
                for name, elapsed_ms in _ways_in(placed, Path(folder), display, options.seconds):
                    rows[name].append(elapsed_ms)
    yield from ((name, short(*pair)) for name, pair in rows.items())


def _streams(address: str, rig: Rig, row: np.ndarray | None, seconds: float) -> Iterator[tuple[float, float]]:
    """For each encoder, the mean ms of fields sent back to back, and how often a second `row` of the screen changed."""
    fields, numbers = [frame["array"] for frame in make_payload("field", rig).frames], itertools.count()

    def stream(seconds: float, enough: float) -> tuple[float, float]:
        start, frames, looks = time.perf_counter(), 0, list[bytes]()
        while not frames or (time.perf_counter() < start + seconds and len(looks) < enough):
            # Every frame has its own brightness, so that each redraw shows.
            client.show_field(fields[frames % len(fields)], full_scale=1 + next(numbers) % 997 / 997)
            frames += 1
            if row is not None and [look := row.tobytes()] != looks[-1:]:
                looks.append(look)
        if np.inf > enough > len(looks):
            raise HoloserveError("failed", f"The window did not redraw in {PATIENCE_S} s.")
        return 1e3 * (time.perf_counter() - start) / frames, (len(looks) - 1) / (time.perf_counter() - start)

    with Client(address, PATIENCE_S) as client:
        for name in ("dpm", "shuffleresnet"):
            client.configure(encoder={"name": name})
            stream(PATIENCE_S, 0 if row is None else 4)  # until a window has opened, and has taken up the settings
            yield stream(seconds, np.inf)


def windows(options: Namespace) -> Table:
    rig, seconds = sized(options), 2 * options.seconds
    yield (
        f"A stream of {title(rig)} fields",
        "ms a frame",
        "With the mock",
        "Its redraws a second",
        "With `watch`",
        "Its redraws a second",
    )
    with TemporaryDirectory() as folder, virtual_screen(SCREEN, "-fbdir", folder) as display:
        row = np.memmap(Path(folder, "Xvfb_screen0"), mode="r")[-4 * SCREEN[0] * SCREEN[1] :].reshape(SCREEN[0], -1)[
            WATCHED_ROW
        ]
        for panel in PANELS:
            with on_panel(rig, panel) as placed:
                with server(placed, "--display", "none", "--backend", "cpu") as (address, _):
                    alone = list(_streams(address, rig, None, seconds))
                    with running(*HOLOSERVE, "watch", "--connect", address, display=display):
                        watched = list(_streams(address, rig, row, seconds))
                with server(placed, "--display", "mock", "--backend", "cpu", display=display) as (address, _):
                    mocked = list(_streams(address, rig, row, seconds))
            for name, (alone_ms, _rate), *windowed in zip(
                ("dpm", "shuffleresnet"), alone, mocked, watched, strict=True
            ):
                cells = ((f"{short(ms)} ({ms / alone_ms - 1:+.0%})", f"{rate:.1f}") for ms, rate in windowed)
                yield f"{name}, {panel}", short(alone_ms), *itertools.chain(*cells)
