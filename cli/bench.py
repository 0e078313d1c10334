"""holoserve bench."""

import json
import shutil
from argparse import Namespace
from collections.abc import Iterator
from itertools import chain, product

from holoserve.cli.benchmark.manual import machine, print_row, run_tables, short
from holoserve.cli.benchmark.payloads import PANELS, on_panel, rig_of
from holoserve.cli.benchmark.processes import apart
from holoserve.cli.benchmark.routes import Routes
from holoserve.cli.benchmark.timing import Figures
from holoserve.cli.parser.bench import BENCH_CHOICES
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.files import replacing

SIZES = ((512, 512), (1272, 1024), (1920, 1080), (3840, 2160))
LASERS = {"mono": 1, "rgb": 3}
UNENCODED = ("phase", "levels")
IN_LIBRARY = ("library", "eager")
LABELS = ("size", "colour", "panel", "encoder", "payload", "route")
STAGES = ("total", "send", "check", "queue", "prepare", "encode", "display")
EXTRAS = ("gpu_mb", "missed_refreshes", "display_route")


def _rigs(options: Namespace) -> list[Rig]:
    if options.rig and (options.size or options.colour or options.panel):
        raise HoloserveError(
            "bad_request", "A rig has its own panel and lasers. Leave out --size, --colour and --panel."
        )
    if options.screen and not (options.rig or options.size):
        from holoserve.server.displays.screens import find_screen  # only a window needs pyglet

        screen = find_screen(options.screen).handle
        options.size = [(screen.width, screen.height)]
    shapes = product(options.size or SIZES, options.colour or LASERS)
    rigs = (
        [load_rig(options.rig)]
        if options.rig
        else [rig_of(x, y, LASERS[one], "shuffleresnet") for (x, y), one in shapes]
    )
    return rigs if options.refine is None else [rig.merged(encoder={"refine": options.refine}) for rig in rigs]


def _rows(options: Namespace, rig: Rig, backend: str, routes: list[str]) -> Iterator[Figures]:
    size = {"size": f"{rig.slm.width}x{rig.slm.height}", "colour": "rgb" if rig.shape[0] == 3 else "mono"}
    for (place, encoder), panel in product(
        enumerate(options.encoder), ["rig's"] if options.rig else options.panel or PANELS
    ):
        # Phases and levels meet no encoder, so once is enough. ORAP has no depth.
        left_out = [*(UNENCODED if place else ()), *["rgb-d"] * (encoder == "orap")]
        if cases := [(encoder, name) for name in options.payload if name not in left_out]:
            with on_panel(rig, panel) as placed:
                timed = Routes(placed, backend, cases, options.seconds, thorough=True)
                unserved = (row for route in IN_LIBRARY if route in routes for row in apart(timed.in_library, route))
                served = timed.served([route for route in routes if route not in IN_LIBRARY], options.screen)
                for (_, payload), route, figures in chain(unserved, served):
                    labels = {
                        "encoder": "none" if payload in UNENCODED else encoder,
                        "payload": payload,
                        "route": route,
                    }
                    yield size | {"panel": panel} | labels | figures


def _print_figures(row: Figures) -> None:
    stages = (short(*row["timing_ms"].get(stage, {}).values()) for stage in STAGES)
    notes = [f"{key} {row[key]}" for key in EXTRAS if row.get(key) is not None]
    notes += ["went over TCP"] * (row.get("transport") == "socket" and row["route"] != "tcp")
    rates = (short(row[key]) if key in row else "" for key in ("fps", "flooded_fps"))
    print_row([*map(row.get, LABELS), row["frames"], *rates, row["peak_mb"], *stages, ", ".join(notes)])


def _check_options(options: Namespace) -> None:
    unset = {
        "backend": "auto",
        **BENCH_CHOICES,
        **dict.fromkeys(("rig", "colour", "panel", "refine", "screen", "json")),
    }
    for name, default in (unset if options.table else dict.fromkeys(("write", "photos", "work"))).items():
        if getattr(options, name) != default:
            raise HoloserveError("bad_request", f"--{name} {'does not go with' if options.table else 'needs'} --table.")


def bench(options: Namespace) -> None:
    _check_options(options)
    if options.table:
        run_tables(options)
        return
    rigs = _rigs(options)
    pipeline = Pipeline(rigs[0], options.backend)
    backend = pipeline.backend.name
    setting = f"{backend} ({pipeline.backend_reason}), {machine()}"
    routes = [route for route in options.route if route != "eager" or backend != "cpu"]
    if "window" in routes and options.screen is None and not shutil.which("Xvfb"):
        routes.remove("window")
        print("The window is left out. It needs --screen, or Xvfb.")
    print(f"On {setting}. Each stage is p50 / p99 in ms.\n")
    print_row([*LABELS, "frames", "fps", "flooded fps", "peak MB", *STAGES, "notes"], titles=True)
    rows = []
    for row in (row for rig in rigs for row in _rows(options, rig, backend, routes)):
        _print_figures(row)
        rows.append(row)
        if options.json:  # each time, so that Ctrl-C loses nothing
            with replacing(options.json) as scratch:
                scratch.write_text(json.dumps({"setting": setting, "rows": rows}, indent=1))
    if not rows:
        raise HoloserveError(
            "bad_request", "Those options leave nothing to time. ORAP has no depth; eager needs a GPU."
        )
