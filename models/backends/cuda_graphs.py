"""Recording work as CUDA graphs, so that a frame is one launch."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from holoserve.models.backends.backend import Work

_capturing = threading.Lock()


class Recorder:
    """Its graphs share their scratch memory and their copies of the inputs, so they must run one at a time."""

    def __init__(self, side_stream: torch.cuda.Stream) -> None:
        self._side_stream, self._pool = side_stream, torch.cuda.graph_pool_handle()
        self._fixed: dict[tuple[Any, ...], Tensor] = {}
        self._graphs: dict[tuple[Any, ...], tuple[torch.cuda.CUDAGraph, Tensor]] = {}

    def __call__(self, work: Work) -> Work:
        return partial(self._replay, work)

    def _replay(self, work: Work, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        forms = [(place, tensor.shape, tensor.dtype) for place, tensor in enumerate([output, *inputs])]
        for form in forms:
            if form not in self._fixed:
                self._fixed[form] = torch.empty(form[1], dtype=form[2], device=output.device)
        fixed_output, *fixed_inputs = (self._fixed[form] for form in forms)
        for fixed, tensor in zip(fixed_inputs, inputs, strict=True):
            fixed.copy_(tensor)
        if (key := (work, *forms)) not in self._graphs:
            self._graphs[key] = self._record(work, fixed_inputs, fixed_output)
        graph, result = self._graphs[key]
        graph.replay()
        output.copy_(fixed_output)
        return result

    def _record(self, work: Work, inputs: Sequence[Tensor], output: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        work(inputs, output)  # compiling kernels and planning FFTs can't be recorded
        graph = torch.cuda.CUDAGraph()
        # Not torch.cuda.graph, which stops the whole GPU: the last pipeline is still serving frames.
        with _capturing, torch.cuda.stream(self._side_stream):
            graph.capture_begin(self._pool, capture_error_mode="relaxed")
            try:
                return graph, work(inputs, output)
            finally:
                graph.capture_end()
