"""The tables of a server that starts, idles, is overloaded, and runs for long. They fail if a frame is lost."""

import itertools
import time
from argparse import Namespace
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from holoserve.cli.benchmark.manual import Table, short, sized, title
from holoserve.cli.benchmark.payloads import PANELS, make_payload, on_panel
from holoserve.cli.benchmark.processes import server, virtual_screen
from holoserve.cli.benchmark.timing import elapsed_ms, median_ms, repeat, summary
from holoserve.clients import Client, HoloserveError
from holoserve.pipeline import Pipeline, Rig

CLIENTS, OVERLOAD = 8, 14  # they aim past ten times the server's rate, since those on TCP fall behind
FRAMES_A_VISIT = 500


def starting(options: Namespace) -> Table:
    rig, idle_s = sized(options, name="shuffleresnet"), 4 * options.seconds
    yield f"{title(rig)}, shuffleresnet", "Ready, s", "Idle, share of a core", "Memory with its helpers, MB"
    with virtual_screen(rig.panel) as display:
        for panel, kind in itertools.product(PANELS, ("none", "mock")):
            with on_panel(rig, panel) as placed:
                start = time.perf_counter()
                with server(placed, "--display", kind, "--backend", "cpu", display=display) as (_, pid):
                    ready_s = time.perf_counter() - start
                    time.sleep(idle_s)  # the mock draws its first picture
                    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
                    before_s = sum(sum(one.cpu_times()[:2]) for one in family)
                    time.sleep(idle_s)
                    share = (sum(sum(one.cpu_times()[:2]) for one in family) - before_s) / idle_s
                    memory_mb = sum(one.memory_full_info().pss for one in family) / 1e6
            yield f"`--display {kind}`, {panel}", f"{ready_s:.1f}", f"{share:.1%}", short(memory_mb)


def _settled_counts(client: Client) -> Counter[str]:
    while (counts := client.status()["frames"])["in_flight"]:
        time.sleep(0.05)
    if counts["accepted"] != counts["presented"] + counts["superseded"] or counts["failed"]:
        raise HoloserveError("failed", f"Frames were lost: {counts}.")
    return Counter(counts)


def _overloaded(rig: Rig, seconds: float) -> list[str]:
    fields = [np.roll(make_payload("field", rig).frames[0]["array"], 9 * one, 2) for one in range(CLIENTS)]
    sent: dict[int, tuple[int, float]] = {}  # by whom and when

    def flood(number: int) -> None:
        with Client(address, shared_memory=number % 2 == 0) as own:
            for due_s in itertools.count(end_s - seconds + number * period_s, CLIENTS * period_s):
                time.sleep(max(0, due_s - time.time()))
                if (began_s := time.time()) > end_s:
                    return
                sent[own.show_field(fields[number], wait="accepted").frame] = number, began_s

    with server(rig, "--display", "none", "--backend", "cpu") as (address, _), Client(address) as client:
        frame_ms, status_ms = median_ms(summary(repeat(client.show_field, fields, seconds / 5))), list[float]()
        before, period_s, end_s = _settled_counts(client), frame_ms / 1e3 / OVERLOAD, time.time() + 0.3 + seconds
        with client.events(10, newest_only=False) as events, ThreadPoolExecutor(CLIENTS) as threads:
            floods = threads.map(flood, range(CLIENTS))
            time.sleep(0.3)
            while not status_ms or time.time() < end_s:
                status_ms.append(elapsed_ms(client.status))
                time.sleep(0.02)
            list(floods)
            counts = _settled_counts(client) - before
            shown = {event.frame: event.time_s for event in itertools.islice(events, counts["presented"])}
        presented, last = {frame for frame in sent if client.fate(frame).state == "presented"}, client.snapshot()
    newest = Pipeline(rig, "cpu").encode("field", fields[sent[max(sent)][0]])
    if len(sent) != counts["accepted"] or presented != shown.keys() or (last != newest).any():
        raise HoloserveError("failed", "The receipts and the events disagree, or the last frame is not on the panel.")
    spreads = 1e3 * np.diff(list(shown.values())), [1e3 * (shown[one] - sent[one][1]) for one in presented], status_ms
    times = len(sent) * frame_ms / 1e3 / seconds
    return [short(frame_ms), f"{times:.1f}", *(short(*np.percentile(one, (50, 99))) for one in spreads)]


def overload(options: Namespace) -> Table:
    rig = sized(options, 512, 512, name="shuffleresnet")
    yield (
        title(rig),
        "A frame alone, ms",
        "Times that rate sent",
        *(f"{one}, p50 / p99 ms" for one in ("Frame time", "Age when shown", "`status`")),
    )
    for panel in PANELS:
        with on_panel(rig, panel) as placed:
            yield panel.capitalize(), *_overloaded(placed, 4 * options.seconds)


def soak(options: Namespace) -> Table:
    """Each client sends a few hundred frames, over shared memory or TCP in turn, and leaves."""
    yield "Panel", "After, s", "Frames", "Resident MB", "Descriptors", "Threads", "Segments"
    for rig, names, seconds in [
        (sized(options, 128, 128), ("field", "picture", "phase", "levels"), 150 * options.seconds),
        (sized(options), ("field", "half-field", "picture"), 600 * options.seconds),
    ]:
        payloads, visits = [make_payload(name, rig) for name in names], 0
        with server(rig, "--display", "none", "--backend", "cpu") as (address, pid), Client(address) as observer:
            process, start = psutil.Process(pid), time.perf_counter()
            for share in (0.1, 0.25, 0.5, 0.75, 1):
                while time.perf_counter() < start + share * seconds:
                    with Client(address, shared_memory=visits % 2 == 0) as client:
                        for number, payload in zip(range(FRAMES_A_VISIT), itertools.cycle(payloads), strict=False):
                            place = {"distance_mm": 5 + number / 20} if payload.kind == "image" else {}
                            wait = "presented" if visits % 4 < 2 else "accepted"
                            client.show(payload.kind, **payload.frames[number % 3], **place, wait=wait)
                    visits += 1
                if (frames := _settled_counts(observer)["accepted"]) != visits * FRAMES_A_VISIT:
                    raise HoloserveError("failed", f"The server counts {frames} frames of {visits * FRAMES_A_VISIT}.")
                time.sleep(0.3)  # for the server to notice that the client has left
                held = process.memory_info().rss // 10**6, process.num_fds(), process.num_threads()
                segments = sum(Path(one.path).name.startswith("holoserve-") for one in process.memory_maps())
                yield title(rig), round(time.perf_counter() - start), frames, *held, segments
