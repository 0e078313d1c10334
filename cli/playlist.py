"""Playing a video or a folder in time."""

import itertools
import logging
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from holoserve.cli.feed import Feed
from holoserve.clients import HoloserveError
from holoserve.files import Frame, Meaning, list_inputs
from holoserve.files.frames import read_cues
from holoserve.files.video import PAGE_S

log = logging.getLogger(__name__)

IDLE_S = 0.25  # between looks at files of which none can be read
CATCH_UP_S = 0.25  # how long dropping frames may go on without gaining on the clock


class Ready(NamedTuple):
    path: Path
    frame: Frame
    duration_s: float
    moving: bool
    last: bool  # of its file
    dropped_s: float | None  # of the video, since its last frame. None if the clock starts anew here


class Playlist:
    """A second thread reads each frame while the server encodes the one before it."""

    def __init__(self, source: Path, meaning: Meaning, feed: Feed, fps: float | None, *, loop: bool) -> None:
        self._source, self._meaning, self._feed, self._fps, self._loop = source, meaning, feed, fps, loop
        self._is_folder = source.is_dir()
        self._due_s = 0.0  # of the next frame
        self._reported: set[Path] = set()  # until they play to their end, or are gone
        self.dropped = 0

    def play(self) -> None:
        with closing(self._rounds()) as frames, ThreadPoolExecutor(1, "reading") as reader:
            upcoming = reader.submit(next, frames, "end")
            while not isinstance(ready := upcoming.result(), str):
                if ready is None:
                    time.sleep(IDLE_S)
                else:
                    self._await_turn(ready)
                upcoming = reader.submit(next, frames, "end")
                if ready is not None:
                    self._show(ready)

    def _await_turn(self, ready: Ready) -> None:
        now_s = time.perf_counter()
        start_s = max(self._due_s, now_s) if ready.dropped_s is None else self._due_s + ready.dropped_s
        time.sleep(max(0, start_s - now_s))
        self._due_s = start_s + ready.duration_s

    def _show(self, ready: Ready) -> None:
        try:
            waited = False
            while not self._feed.offer(ready.frame, moving=ready.moving):
                waited = True
            if waited:  # the video was paused, and is not late
                self._due_s = time.perf_counter() + ready.duration_s
            if ready.last:
                self._reported.discard(ready.path)
        except HoloserveError as error:
            self._pass_over(ready.path, error)

    def _pass_over(self, path: Path, error: HoloserveError) -> None:
        """A loop outlives a bad file, but not options that no frame has been shown with, nor a refused key."""
        message = error.message if path.name in error.message else f"{path}: {error.message}"
        if not self._loop or error.code == "bad_key" or (error.code == "bad_request" and not self._feed.shown):
            raise HoloserveError(error.code, message) from None
        if path not in self._reported:
            log.warning("%s It is passed over for now.", message)
        self._reported.add(path)

    def _paths(self) -> list[Path]:
        """Listed anew for each round, so that files can come and go."""
        try:
            paths = list_inputs(self._source, videos=True) if self._is_folder else [self._source]
            self._reported.intersection_update(set(paths))
            return paths
        except HoloserveError as error:
            self._pass_over(self._source, error)
        except OSError as error:  # a drive that has gone
            self._pass_over(self._source, HoloserveError("bad_file", f"Can't list {self._source}: {error.strerror}."))
        return []

    def _rounds(self) -> Generator[Ready | None]:
        """None stands for a round that had nothing to show."""
        for _ in itertools.count() if self._loop else [0]:
            empty = True
            for path in self._paths():
                try:
                    for ready in self._timely_frames(path):
                        empty = False
                        yield ready
                except HoloserveError as error:
                    self._pass_over(path, error)
            if empty:
                yield None

    def _timely_frames(self, path: Path) -> Iterator[Ready]:
        """A video drops the frames whose time has passed, but never its first or its last."""
        cues, dropped_s, since_s = read_cues(path, self._meaning), 0.0, time.perf_counter()
        for index, (cue, following) in enumerate(itertools.pairwise(itertools.chain(cues, [None]))):
            assert cue is not None
            moving = cue.duration_s is not None
            duration_s = 1 / self._fps if self._fps and not (moving and self._is_folder) else cue.duration_s or PAGE_S
            now_s = time.perf_counter()
            # Where decoding alone is too slow, no dropping can catch up, and the video runs slow.
            timed = moving and index > 0 and now_s - since_s < dropped_s + CATCH_UP_S
            if timed and following and now_s > self._due_s + dropped_s + duration_s:
                dropped_s, self.dropped = dropped_s + duration_s, self.dropped + 1
                continue
            yield Ready(path, cue.read(), duration_s, moving, following is None, dropped_s if timed else None)
            dropped_s, since_s = 0.0, time.perf_counter()
