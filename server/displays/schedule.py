"""What takes its turn at each swap: colours, a cycle's holograms, and a sequence's frames. It needs no display."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.frames import Stream
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import Playback
from holoserve.server.queues import Signal

SEQUENCE_BYTES = 2**30  # of levels, for all clients together
MOST_LATE_REPORTED = 1000


def colour_round(rig: Rig) -> int:
    """The swaps in which every lit laser has its turn."""
    return rig.slm.colour_refreshes * len(rig.lit_lasers) if rig.sequential else 1


class Turns:
    """The colours go round whatever frames come, or a fast stream would be all red."""

    def __init__(self) -> None:
        self._swaps = self._swaps_of_frame = 0

    def begin_frame(self) -> None:
        self._swaps_of_frame = 0

    def begin_colour(self, rig: Rig) -> None:
        self._swaps = math.ceil(self._swaps / rig.slm.colour_refreshes) * rig.slm.colour_refreshes

    def take(self, rig: Rig, holograms: int) -> tuple[int, int | None]:
        """The hologram of the cycle for the next swap, and its laser where colours take turns."""
        hologram, lit = self._swaps_of_frame // colour_round(rig) % holograms, rig.lit_lasers
        laser = lit[self._swaps // rig.slm.colour_refreshes % len(lit)] if rig.sequential else None
        self._swaps, self._swaps_of_frame = self._swaps + 1, self._swaps_of_frame + 1
        return hologram, laser


@dataclass
class Upload:
    """The frames of a sequence, encoded ahead."""

    pipeline: Pipeline  # the one that encoded them
    stream: Stream = field(default_factory=Stream)  # its own, so that frames shown meanwhile don't come between
    cycles: list[Tensor] = field(default_factory=list)
    nbytes: int = 0  # with the frames that are still being encoded
    length: int = 0  # likewise


class Player:
    """One playing of a sequence. Before each swap, ask whether the next frame is `due`; after it, call `swapped`."""

    def __init__(
        self, cycles: Sequence[Tensor], pipeline: Pipeline, refreshes: int | None, repeats: int, sender: str = ""
    ) -> None:
        self.sender = sender
        self.cycles, self.pipeline, swaps = tuple(cycles), pipeline, colour_round(pipeline.rig)
        self._refreshes, self._total = refreshes or swaps * max(map(len, cycles)), len(cycles) * repeats
        if self._refreshes % swaps:
            cause = f"In {refreshes} refreshes a frame would miss part of a colour, since the colours take {swaps}"
            raise HoloserveError("bad_sequence", f"{cause}. Give a multiple of {swaps}, or leave refreshes out.")
        self.report = Playback(shown=0, finished=False, missed_refreshes=0, late=[], vsync=False)
        self.stopping, self.ended = False, Signal()
        self.error: HoloserveError | None = None
        self._swaps = self._stayed = 0  # that the frame on the panel has had, and refreshes that it is sure of

    @property
    def active(self) -> bool:
        return not (self.stopping or self.ended.done())

    @property
    def due(self) -> bool:
        """A missed refresh counts towards a frame's time, unless a colour would then lose its turn."""
        had = self._swaps if self.pipeline.rig.sequential else self._stayed
        return not self.report.shown or had >= self._refreshes

    @property
    def upcoming(self) -> int | None:
        """The next frame's place in the sequence, or None after the last."""
        return self.report.shown % len(self.cycles) if self.report.shown < self._total else None

    def swapped(self, passed: int) -> None:
        """`passed` is how many refreshes the swap before this one stayed for."""
        report = self.report
        if not self.due:
            self._swaps, self._stayed = self._swaps + 1, self._stayed + passed
            return
        if report.shown and (extra := self._stayed + passed - 1 - self._refreshes):
            report.missed_refreshes += extra
            if len(report.late) < MOST_LATE_REPORTED:
                report.late.append((report.shown - 1, extra))
        report.shown += 1
        self._swaps = self._stayed = 1

    def end(self, error: HoloserveError | None = None) -> None:
        self.cycles, self.error = (), error
        self.ended.set()
