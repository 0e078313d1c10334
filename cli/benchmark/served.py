"""The routes to a real server in another process."""

import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from holoserve.cli.benchmark.payloads import Payload
from holoserve.cli.benchmark.processes import HOLOSERVE
from holoserve.cli.benchmark.timing import Figures, Stages, missed_refreshes, repeat, summary
from holoserve.cli.outputs import write_picture
from holoserve.clients import Client, HoloserveError, Receipt

TIMEOUT_S = 300


def _stages(receipt: Receipt) -> Stages:
    return receipt.timing_ms | {"send": -receipt.timing_ms["total"]}


def _summary(frames: list[Stages]) -> Figures:
    """`send` is all that the server doesn't time: the way there, and the reply."""
    return summary([frame | {"send": frame["send"] + frame["total"]} for frame in frames])


def _flooded_fps(client: Client, show: Callable[..., Receipt], arrays: list[NDArray[Any]], seconds: float) -> float:
    """Of those presented, when the client sends as fast as it can, and so takes its share of the cores."""
    before, start = client.status()["frames"]["presented"], time.perf_counter()
    repeat(lambda array: show(array, wait="accepted").timing_ms, arrays, seconds)
    show(arrays[0])
    return float(client.status()["frames"]["presented"] - before) / (time.perf_counter() - start)


def _in_place(client: Client, array: NDArray[Any]) -> NDArray[Any]:
    shared = client.shared_array(array.shape, array.dtype)
    shared[...] = array
    return shared


def from_client(address: str, route: str, payload: Payload, seconds: float) -> Figures:
    with Client(address, TIMEOUT_S, shared_memory=route != "tcp") as client:
        arrays = [_in_place(client, array) if route == "in-place" else array for array in payload.arrays]
        show: Callable[..., Receipt] = partial(client.show, payload.kind, **payload.options)
        frames = repeat(lambda array: _stages(show(array)), arrays, seconds)
        figures = _summary(frames) | {"flooded_fps": _flooded_fps(client, show, arrays, seconds)}
        # A small frame goes in its message, and so does any where there is no shared memory.
        figures["transport"], status = client.transport, client.status()
    if route == "window":
        moments_s, refresh = list(accumulate(frame["total"] / 1e3 for frame in frames)), status["refresh"]
        figures["missed_refreshes"] = missed_refreshes(moments_s, refresh["hz"]) if refresh["vsync"] else None
        figures["display_route"] = status["display_route"]
    return figures


def from_command(address: str, payload: Payload, seconds: float) -> Figures:
    """The whole of `holoserve send`, from a PNG or from NumPy's files."""
    with tempfile.TemporaryDirectory() as folder, Client(address, TIMEOUT_S) as client:
        path = Path(folder, "frame.png" if payload.kind == "image" else "frame.npy")
        (write_picture if payload.kind == "image" else np.save)(path, payload.arrays[0])
        command = [
            *HOLOSERVE,
            "send",
            str(path),
            "--as",
            payload.kind,
            "--connect",
            address,
            f"--timeout-s={TIMEOUT_S}",
        ]
        for depth_mm in payload.options.values():
            np.save(depth := Path(folder, "depth.npy"), depth_mm)
            command += ["--depth", str(depth)]

        def send(command: list[str]) -> Stages:
            if (said := subprocess.run(command, capture_output=True, text=True)).returncode:
                raise HoloserveError("failed", said.stderr.strip())
            return _stages(client.fate(int(said.stdout.split()[1])))

        return _summary(repeat(send, [command], seconds))
