"""Taking one rig's payloads through each route."""

import contextlib
import multiprocessing
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch

from holoserve.cli.benchmark import library, served
from holoserve.cli.benchmark.payloads import make_payload
from holoserve.cli.benchmark.processes import server, take_peak_mb, virtual_screen
from holoserve.cli.benchmark.timing import Figures
from holoserve.clients import Client
from holoserve.pipeline import Rig

Rows = Iterator[tuple[str, str, Figures]]  # with the payload and the route


@dataclass(frozen=True)
class Routes:
    rig: Rig
    backend: str
    payloads: list[str]
    seconds: float

    def measure(self, routes: Sequence[str], screen: str | None) -> Rows:
        for route in ("library", "eager"):
            if route in routes:
                yield from self._in_library(route)
        if unseen := [route for route in routes if route not in ("library", "eager", "window")]:
            yield from self._served(unseen, "--display", "none")
        if "window" in routes:
            with virtual_screen(self.rig) if screen is None else contextlib.nullcontext() as display:
                yield from self._served(
                    ["window"], "--display", "slm", "--screen", "0" if display else str(screen), display=display
                )

    def _in_library(self, route: str) -> Rows:
        backend = "eager" if route == "eager" else self.backend
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(library.measure, self.rig, backend, self.payloads, self.seconds).result()
        return ((name, route, figures) for name, figures in zip(self.payloads, rows, strict=True))

    def _served(self, routes: list[str], *arguments: str, display: str | None = None) -> Rows:
        free_bytes = self._free_gpu_bytes()
        with server(self.rig, "--backend", self.backend, *arguments, display=display) as (address, pid):
            with Client(address) as client:
                field_shape = client.status()["encoder"]["field_shape"]
            for name in self.payloads:
                payload = make_payload(name, self.rig, field_shape)
                for route in routes:
                    if route == "in-place" and payload.options:  # a depth map is always copied
                        continue
                    take_peak_mb(pid)
                    if route == "command":
                        figures = served.from_command(address, payload, self.seconds)
                    else:
                        figures = served.from_client(address, route, payload, self.seconds)
                    gpu = {"gpu_mb": round((free_bytes - self._free_gpu_bytes()) / 1e6)} if free_bytes else {}
                    yield name, route, figures | {"peak_mb": take_peak_mb(pid)} | gpu

    def _free_gpu_bytes(self) -> int:
        return 0 if self.backend == "cpu" else torch.cuda.mem_get_info()[0]
