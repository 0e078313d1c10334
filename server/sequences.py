"""Frames that are encoded ahead, and one playing of them."""

import threading
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.pipeline import Pipeline
from holoserve.protocol.messages import Playback

SEQUENCE_BYTES = 2**30  # of levels, for all clients together
MOST_LATE_REPORTED = 1000


@dataclass
class Sequence:
    pipeline: Pipeline  # the one that encoded it
    cycles: list[Tensor] = field(default_factory=list)
    nbytes: int = 0  # with the frames that are still being encoded
    length: int = 0  # likewise


@dataclass
class Run:
    cycles: tuple[Tensor, ...]
    pipeline: Pipeline
    refreshes: int
    repeats: int
    report: Playback = field(
        default_factory=lambda: Playback(shown=0, finished=False, missed_refreshes=0, late=[], vsync=False)
    )
    stop: threading.Event = field(default_factory=threading.Event)
    over: bool = False

    def overstayed(self, place: int, refreshes: int) -> None:
        self.report.missed_refreshes += refreshes
        if len(self.report.late) < MOST_LATE_REPORTED:
            self.report.late.append((place, refreshes))
