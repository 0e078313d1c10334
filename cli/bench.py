"""holoserve bench."""

import json
import platform
import shutil
from argparse import Namespace
from collections.abc import Iterator
from itertools import product

import psutil
import torch

from holoserve.cli.benchmark.payloads import UNENCODED
from holoserve.cli.benchmark.routes import Routes
from holoserve.cli.benchmark.timing import Figures
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing
from holoserve.server.displays.screens import find_screen

SIZES = ((512, 512), (1272, 1024), (1920, 1080), (3840, 2160))
WAVELENGTHS_NM = {"mono": [520], "rgb": Rig().slm.wavelengths_nm}
LABELS = ("size", "colour", "encoder", "payload", "route")
STAGES = ("total", "send", "check", "queue", "prepare", "encode", "display")
EXTRAS = ("gpu_mb", "missed_refreshes", "display_route")


def _rigs(options: Namespace) -> list[Rig]:
    if options.rig and (options.size or options.colour):
        raise HoloserveError("bad_request", "A rig has its own size and lasers. Leave out --size and --colour.")
    if options.rig:
        rigs = [load_rig(options.rig)]
    else:
        screen = options.screen and find_screen(options.screen).handle
        sizes = options.size or ([(screen.width, screen.height)] if screen else SIZES)
        rigs = [
            Rig().merged(slm={"width": width, "height": height, "wavelengths_nm": WAVELENGTHS_NM[colour]})
            for (width, height), colour in product(sizes, options.colour or WAVELENGTHS_NM)
        ]
    return rigs if options.refine is None else [rig.merged(encoder={"refine": options.refine}) for rig in rigs]


def _rows(options: Namespace, rig: Rig, backend: str, routes: list[str]) -> Iterator[Figures]:
    panel = {"size": f"{rig.slm.width}x{rig.slm.height}", "colour": "rgb" if rig.shape[0] == 3 else "mono"}
    for place, encoder in enumerate(options.encoder):
        # Phases and levels meet no encoder, so once is enough. ORAP has no depth.
        left_out = [*(UNENCODED if place else ()), *["rgb-d"] * (encoder == "orap")]
        if payloads := [name for name in options.payload if name not in left_out]:
            timed = Routes(rig.merged(encoder={"name": encoder}), backend, payloads, options.seconds)
            for payload, route, figures in timed.measure(routes, options.screen):
                labels = {"encoder": "none" if payload in UNENCODED else encoder, "payload": payload, "route": route}
                yield panel | labels | figures


def _print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _short(number: float) -> str:
    return f"{number:.{2 if number < 10 else 1 if number < 100 else 0}f}"


def _print_figures(row: Figures) -> None:
    stages = (" / ".join(map(_short, row["timing_ms"].get(stage, {}).values())) for stage in STAGES)
    notes = [f"{key} {row[key]}" for key in EXTRAS if row.get(key) is not None]
    notes += ["went over TCP"] * (row.get("transport") == "socket" and row["route"] != "tcp")
    rates = (_short(row[key]) if key in row else "" for key in ("fps", "flooded_fps"))
    _print_row(*map(row.get, LABELS), row["frames"], *rates, row["peak_mb"], *stages, ", ".join(notes))


def bench(options: Namespace) -> None:
    rigs = _rigs(options)
    pipeline = Pipeline(rigs[0], options.backend)
    backend, cores = pipeline.backend.name, psutil.cpu_count(logical=False)
    setting = f"{backend} ({pipeline.backend_reason}), {cores} cores, torch {torch.__version__}, {platform.system()}"
    routes = [route for route in options.route if route != "eager" or backend != "cpu"]
    if "window" in routes and options.screen is None and not shutil.which("Xvfb"):
        routes.remove("window")
        print("The window is left out. It needs --screen, or Xvfb.")
    print(f"On {setting}. Each stage is p50 / p99 in ms.\n")
    _print_row(*(titles := (*LABELS, "frames", "fps", "flooded fps", "peak MB", *STAGES, "notes")))
    _print_row(*["---"] * len(titles))
    rows = []
    for rig in rigs:
        for row in _rows(options, rig, backend, routes):
            _print_figures(row)
            rows.append(row)
            if options.json:  # each time, so that Ctrl-C loses nothing
                with replacing(options.json) as scratch:
                    scratch.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1))
    if not rows:
        raise HoloserveError(
            "bad_request", "Those options leave nothing to time. ORAP has no depth; eager needs a GPU."
        )
