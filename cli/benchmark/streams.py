"""A client that streams to a real server in another process."""

import contextlib
import itertools
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from holoserve.cli.benchmark.inputs import frames
from holoserve.clients import Client, HoloserveError
from holoserve.protocol.messages import Kind

STREAMS: tuple[tuple[Kind, str, str], ...] = (
    ("field", "complex64", "shared_memory"),
    ("field", "complex64", "in_place"),
    ("field", "float16", "shared_memory"),
    ("field", "float16", "in_place"),
    ("field", "float16", "socket"),
    ("image", "uint8", "shared_memory"),
)
ROUND_TRIPS = 15
TIMEOUT_S = 120


@contextlib.contextmanager
def server(rig: Path | None, *arguments: str) -> Iterator[str]:
    """Yields its address."""
    command = [sys.executable, "-m", "holoserve.cli", "serve", "--bind", "tcp://127.0.0.1:*", *arguments]
    with subprocess.Popen(command + (["--rig", str(rig)] if rig else []), stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (process.stdout and (ready := re.search(r"ready on (\S+)", process.stdout.readline()))):
                raise HoloserveError("failed", "The benchmark's server did not start. Its message is above.")
            yield ready[1]
        finally:
            process.terminate()


def _arrays(client: Client, kind: Kind, dtype: str, in_place: bool) -> Iterator[NDArray[Any]]:
    status = client.status()
    for tensor, _ in frames(kind, status["encoder"]["field_shape"] if kind == "field" else status["shape"]):
        array = (torch.view_as_real(tensor).half() if dtype == "float16" else tensor).numpy()
        if in_place:
            shared = client.shared_array(array.shape, array.dtype)
            shared[...] = array
        yield shared if in_place else array


def measure(address: str, seconds: float) -> Iterator[dict[str, Any]]:
    for kind, dtype, transport in STREAMS:
        with Client(address, TIMEOUT_S, shared_memory=transport != "socket") as client:
            arrays, round_trips = itertools.cycle(list(_arrays(client, kind, dtype, transport == "in_place"))), []
            for array in itertools.islice(arrays, ROUND_TRIPS):
                start = time.perf_counter()
                client.show(kind, array)
                round_trips.append(1e3 * (time.perf_counter() - start))
            before, start = client.status()["frames"]["presented"], time.perf_counter()
            while time.perf_counter() < start + seconds:
                client.show(kind, next(arrays), wait="accepted")
            client.show(kind, next(arrays))
            rate = (client.status()["frames"]["presented"] - before) / (time.perf_counter() - start)
            case = f"{kind}, {dtype}, {client.transport}"
            yield {"case": case, "frames_a_second": rate, "round_trip_ms": float(np.median(round_trips))}


def missed_refreshes(moments_s: list[float], refresh_hz: float) -> int:
    """Between frames that were each to be shown for one refresh. Over the whole run, so that jitter doesn't count."""
    return max(0, round((moments_s[-1] - moments_s[0]) * refresh_hz) - (len(moments_s) - 1))


def measure_screen(address: str, seconds: float) -> dict[str, Any]:
    with Client(address, TIMEOUT_S) as client:
        moments: list[float] = []
        for array in itertools.cycle(list(_arrays(client, "field", "float16", in_place=True))):
            client.show_field(array)
            moments.append(time.perf_counter())
            if moments[-1] > moments[0] + seconds:
                break
        status = client.status()
    refresh_hz = status["refresh"]["hz"]
    missed = missed_refreshes(moments, refresh_hz)
    return {
        "route": status["display_route"],
        "display_ms": status["timing_ms"]["display"]["p50"],
        "refresh_hz": refresh_hz,
        "frames_a_second": (len(moments) - 1) / (moments[-1] - moments[0]),
        "missed_refreshes": missed if status["refresh"]["vsync"] else "no vsync seen",
    }
