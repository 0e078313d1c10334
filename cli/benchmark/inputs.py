"""What the benchmarks show."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from holoserve.pipeline.probe import photo_like_field
from holoserve.protocol.messages import Kind

COUNT = 3  # of different frames, which take turns: one alone would be timed from the cache


def frames(kind: Kind, shape: tuple[int, ...], depth: bool = False) -> Iterator[tuple[Tensor, dict[str, Any]]]:
    """Arrays for a (C, H, W) shape, with the options that go with them."""
    field = photo_like_field(shape)
    for shift in range(COUNT):
        array = field.roll(37 * shift, 2)
        if kind == "image":
            array = (255 * array.abs().clamp(max=1)).byte().permute(1, 2, 0).contiguous()
        yield array, {"depth_mm": torch.linspace(5, 15, shape[2]).repeat(shape[1], 1)} if depth else {}
