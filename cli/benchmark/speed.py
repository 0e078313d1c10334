"""The tables of frame times, each for an ideal panel beside a calibrated one."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from holoserve.cli.benchmark.manual import Table, short, sized, title
from holoserve.cli.benchmark.payloads import PANELS, on_panel
from holoserve.cli.benchmark.processes import apart
from holoserve.cli.benchmark.routes import Case, Routes, Rows
from holoserve.cli.benchmark.timing import Figures, median_ms
from holoserve.models.mask_files import cached_mask
from holoserve.pipeline import Rig
from holoserve.pipeline.encoders import orap_supports

PANEL_SIZES = ((512, 512, 3), (1272, 1024, 1), (1920, 1080, 3), (3840, 2160, 1))
CASES = [
    *(("dpm", payload) for payload in ("levels", "phase", "field", "picture", "rgb-d")),
    *(("shuffleresnet", payload) for payload in ("field", "picture", "rgb-d")),
    *(("orap", payload) for payload in ("field", "picture")),
]
CELL_SHARE = 0.25  # of --seconds, for each of a table's many figures

Pairs = dict[tuple[Case, str], list[Figures]]  # the ideal panel's and the calibrated one's, by case and route


def _pairs(rig: Rig, cases: Sequence[Case], measure: Callable[[Routes], Rows], seconds: float, backend: str) -> Pairs:
    pairs: Pairs = defaultdict(list)
    for panel in PANELS:
        with on_panel(rig, panel) as placed:
            for case, route, figures in measure(Routes(placed, backend, cases, seconds * CELL_SHARE)):
                pairs[case, route].append(figures)
    return pairs


def _label(case: Case) -> str:
    return case[1] if case[1] in ("phase", "levels") else ", ".join(case)


def _times(pair: list[Figures]) -> str:
    return short(*map(median_ms, pair))


def _by_size(options: Namespace, route: str, measure: Callable[[Routes], Rows]) -> Table:
    rigs = list(dict.fromkeys(sized(options, *size) for size in PANEL_SIZES))
    yield "Ideal / calibrated, ms", *map(title, rigs)
    for support in (one for rig in rigs for one in orap_supports(rig)):
        cached_mask(support, 0)  # a server that had to optimise it would count the memory of that
    columns = [_pairs(rig, CASES, measure, options.seconds, "cpu") for rig in rigs]
    for case in CASES:
        yield _label(case), *(_times(column[case, route]) for column in columns)
    if route != "library":
        peaks = (
            [max(one["peak_mb"] for one in panel) for panel in zip(*pairs.values(), strict=True)] for pairs in columns
        )
        yield "The server's peak memory, MB", *(short(*pair) for pair in peaks)


def round_trips(options: Namespace) -> Table:
    return _by_size(options, "shared-memory", partial(Routes.served, routes=["shared-memory"]))


def library(options: Namespace) -> Table:
    return _by_size(options, "library", Routes.in_library)


def routes(options: Namespace) -> Table:
    rig, names = sized(options), ("in-place", "shared-memory", "tcp", "window")
    cases = [("dpm", payload) for payload in ("field", "half-field", "picture", "phase", "levels")]
    yield f"{title(rig)}, ideal / calibrated, ms", *names
    pairs = _pairs(rig, cases, partial(Routes.served, routes=names), options.seconds, "cpu")
    for case in cases:
        yield _label(case), *(_times(pairs[case, route]) for route in names)


def depth(options: Namespace) -> Table:
    rig, case = sized(options), ("dpm", "rgb-d")
    yield f"{title(rig)}, ideal / calibrated", "ms", "Peak memory, MB"
    for layers in (8, 32):
        layered = rig.merged(encoder={"layers": layers})
        (pair,) = _pairs(layered, [case], lambda one: iter(apart(one.in_library)), 4 * options.seconds, "cpu").values()
        yield f"{layers} layers", _times(pair), short(*(one["peak_mb"] for one in pair))


def gpu(options: Namespace) -> Table:
    def measure(timed: Routes) -> Rows:
        yield from timed.in_library()
        yield from timed.in_library("eager")

    yield "Ideal / calibrated", "ms", "Eager PyTorch, ms", "Times faster"
    for rig, cases, note in [
        (sized(options), CASES[2:8], ""),
        (sized(options).merged(encoder={"layers": 32}), [("dpm", "rgb-d")], " in 32 layers"),
        (sized(options, 3840, 2160, 1), CASES[8:], ""),
    ]:
        pairs = _pairs(rig, cases, measure, options.seconds, "cuda")
        for case in cases:
            ours, eager = pairs[case, "library"], pairs[case, "eager"]
            ratios = (median_ms(slow) / median_ms(fast) for fast, slow in zip(ours, eager, strict=True))
            yield f"{title(rig)}, {_label(case)}{note}", _times(ours), _times(eager), short(*ratios)


def gpu_stream(options: Namespace) -> Table:
    rig, names = sized(options), ("in-place", "shared-memory", "tcp")
    cases = [("shuffleresnet", payload) for payload in ("half-field", "field", "picture", "rgb-d")]
    yield f"{title(rig)}, ideal / calibrated, frames a second", *names, "GPU memory, MB"
    pairs = _pairs(rig, cases, partial(Routes.served, routes=names), 2 * options.seconds, "cuda")
    for case in cases:
        rates = (short(*(one["fps"] for one in pairs[case, route])) for route in names)
        yield _label(case), *rates, short(*(one["gpu_mb"] for one in pairs[case, "tcp"]))
