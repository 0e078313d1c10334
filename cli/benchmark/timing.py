"""Repeating a frame, and the figures that come of it."""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

LEAST_FRAMES = 3

Stages = dict[str, float]  # in ms
Figures = dict[str, Any]


def elapsed_ms(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return 1e3 * (time.perf_counter() - start)


def repeat[Item](step: Callable[[Item], Any], items: Sequence[Item], seconds: float) -> list[Stages]:
    """Each frame's time as `total`, with any dict of stages that its step returns. One more comes first, to warm up."""
    step(items[-1])
    frames, deadline = list[Stages](), time.perf_counter() + seconds
    for item in itertools.cycle(items):
        start, stages = time.perf_counter(), step(item)
        frames.append((stages if isinstance(stages, dict) else {}) | {"total": 1e3 * (time.perf_counter() - start)})
        if len(frames) >= LEAST_FRAMES and time.perf_counter() > deadline:
            break
    return frames


def summary(frames: list[Stages]) -> Figures:
    percentiles = {stage: np.percentile([frame[stage] for frame in frames], (50, 99)).round(3) for stage in frames[0]}
    return {
        "frames": len(frames),
        "fps": 1e3 * len(frames) / sum(frame["total"] for frame in frames),
        "timing_ms": {stage: {"p50": float(p50), "p99": float(p99)} for stage, (p50, p99) in percentiles.items()},
    }


def median_ms(figures: Figures) -> float:
    return float(figures["timing_ms"]["total"]["p50"])


def missed_refreshes(moments_s: Sequence[float], refresh_hz: float) -> int:
    """Between frames that were each to be shown for one refresh. Over the whole run, so that jitter doesn't count."""
    return max(0, round((moments_s[-1] - moments_s[0]) * refresh_hz) - (len(moments_s) - 1))
