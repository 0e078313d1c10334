"""Timing payloads on one rig: in the library, or on each route to a real server in another process."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from holoserve.cli.benchmark.payloads import Frame, Payload, make_payload
from holoserve.cli.benchmark.processes import HOLOSERVE, output_of, server, take_peak_mb, virtual_screen
from holoserve.cli.benchmark.timing import Figures, Stages, missed_refreshes, repeat, summary
from holoserve.cli.outputs import write_picture
from holoserve.clients import Client, Receipt
from holoserve.models.backends.backend import Backend, Work
from holoserve.models.backends.cuda import CudaBackend
from holoserve.pipeline import Pipeline, Rig

TIMEOUT_S = 300

Case = tuple[str, str]  # an encoder and a payload
Rows = Iterator[tuple[Case, str, Figures]]  # with the route


class EagerTorch(CudaBackend):
    """The same mathematics, with no fused kernel and no graph."""

    def __init__(self) -> None:
        super().__init__(kernels=False)

    def recorder(self) -> Callable[[Work], Work]:
        return Backend.recorder(self)


@dataclass(frozen=True)
class Routes:
    rig: Rig
    backend: str
    cases: Sequence[Case]
    seconds: float
    thorough: bool = False  # time the library's stages too, and a flood of frames

    def in_library(self, route: str = "library") -> Rows:
        rig = self.rig.merged(encoder={"name": self.cases[0][0]})
        pipeline = Pipeline(rig, EagerTorch() if route == "eager" else self.backend)
        for name, payload in self.cases:
            if name != pipeline.rig.encoder.name:
                pipeline = pipeline.reconfigured({"encoder": {"name": name}})
            yield (name, payload), route, self._encoded(pipeline, make_payload(payload, rig, pipeline.field_shape))

    def served(self, routes: Sequence[str], screen: str | None = None) -> Rows:
        if unseen := [route for route in routes if route != "window"]:
            yield from self._on_server(unseen, "--display", "none")
        if "window" in routes:
            with contextlib.nullcontext() if screen else virtual_screen(self.rig.signal.shape) as display:
                yield from self._on_server(["window"], "--display", "slm", "--screen", screen or "0", display=display)

    def _encoded(self, pipeline: Pipeline, payload: Payload) -> Figures:
        device = pipeline.backend.device
        frames = [{key: torch.from_numpy(one).to(device) for key, one in frame.items()} for frame in payload.frames]

        def by_stage(frame: Frame) -> Stages:
            start, checked = time.perf_counter(), pipeline.check(payload.kind, **frame)
            check_ms = 1e3 * (time.perf_counter() - start)
            cycle = torch.empty(pipeline.cycle_shape(checked), dtype=pipeline.rig.level_dtype, device=device)
            return {"check": check_ms} | pipeline.render(checked, cycle).timing_ms

        take_peak_mb(os.getpid())
        figures = summary(repeat(lambda frame: pipeline.encode_on_device(payload.kind, **frame), frames, self.seconds))
        if self.thorough:
            figures["timing_ms"] = summary(repeat(by_stage, frames, self.seconds))["timing_ms"] | figures["timing_ms"]
        return figures | {"peak_mb": take_peak_mb(os.getpid())}

    def _on_server(self, routes: list[str], *arguments: str, display: str | None = None) -> Rows:
        free_bytes, rig = self._free_gpu_bytes(), self.rig.merged(encoder={"name": self.cases[0][0]})
        with server(rig, "--backend", self.backend, *arguments, display=display) as (address, pid):
            for name, payload_name in self.cases:
                with Client(address, TIMEOUT_S) as client:
                    if client.status()["encoder"]["name"] != name:
                        client.configure(encoder={"name": name})
                    payload = make_payload(payload_name, rig, client.status()["encoder"]["field_shape"])
                for route in routes:
                    if (route, payload_name) != ("in-place", "rgb-d"):  # a depth map is always copied
                        take_peak_mb(pid)
                        with Client(address, TIMEOUT_S, shared_memory=route != "tcp") as client:
                            by_command = route == "command" and self._from_command(client, address, payload)
                            figures = by_command or self._from_client(client, route, payload)
                        gpu = {"gpu_mb": round((free_bytes - self._free_gpu_bytes()) / 1e6)} if free_bytes else {}
                        yield (name, payload_name), route, figures | {"peak_mb": take_peak_mb(pid)} | gpu

    def _from_client(self, client: Client, route: str, payload: Payload) -> Figures:
        frames = [{"array": _in_place(client, **frame)} if route == "in-place" else frame for frame in payload.frames]
        timed = repeat(lambda frame: _stages(client.show(payload.kind, **frame)), frames, self.seconds)
        # A small frame goes in its message, and so does any where there is no shared memory.
        figures, status = _summary(timed) | {"transport": client.transport}, client.status()
        if self.thorough:  # the client then takes its share of the cores
            start = time.perf_counter()
            repeat(lambda frame: client.show(payload.kind, **frame, wait="accepted"), frames, self.seconds)
            client.show(payload.kind, **frames[0])
            shown = client.status()["frames"]["presented"] - status["frames"]["presented"]
            figures["flooded_fps"] = shown / (time.perf_counter() - start)
        if route == "window":
            moments_s, refresh = list(accumulate(frame["total"] / 1e3 for frame in timed)), status["refresh"]
            figures["missed_refreshes"] = missed_refreshes(moments_s, refresh["hz"]) if refresh["vsync"] else None
            figures["display_route"] = status["display_route"]
        return figures

    def _from_command(self, client: Client, address: str, payload: Payload) -> Figures:
        """The whole of `holoserve send`, from a PNG or from NumPy's files."""
        with TemporaryDirectory() as folder:
            path, frame = Path(folder, "frame.png" if payload.kind == "image" else "frame.npy"), payload.frames[0]
            (write_picture if payload.kind == "image" else np.save)(path, frame["array"])
            words = ["send", str(path), "--as", payload.kind, "--connect", address, f"--timeout-s={TIMEOUT_S}"]
            if "depth_mm" in frame:
                np.save(depth := Path(folder, "depth.npy"), frame["depth_mm"])
                words += ["--depth", str(depth)]

            def send(words: list[str]) -> Stages:
                return _stages(client.fate(int(output_of(*HOLOSERVE, *words).split()[1])))

            return _summary(repeat(send, [words], self.seconds))

    def _free_gpu_bytes(self) -> int:
        return 0 if self.backend == "cpu" else torch.cuda.mem_get_info()[0]


def _in_place(client: Client, array: np.ndarray) -> np.ndarray:
    shared = client.shared_array(array.shape, array.dtype)
    shared[...] = array
    return shared


def _stages(receipt: Receipt) -> Stages:
    return receipt.timing_ms | {"send": -receipt.timing_ms["total"]}


def _summary(frames: list[Stages]) -> Figures:
    """`send` is all that the server doesn't time: the way there, and the reply."""
    return summary([frame | {"send": frame["send"] + frame["total"]} for frame in frames])
