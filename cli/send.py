"""holoserve send."""

import logging
import time
from argparse import Namespace
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

from holoserve.cli.feed import Feed
from holoserve.cli.playlist import Playlist
from holoserve.cli.remote import open_client
from holoserve.clients import HoloserveError
from holoserve.files import Frame, Meaning, is_video, list_inputs, read_frame, read_live
from holoserve.files.live import is_live

log = logging.getLogger(__name__)

REOPEN_S = 0.5


def _send_still(frame: Frame, options: Namespace) -> None:
    if options.fps or options.loop:
        raise HoloserveError("bad_request", "--fps and --loop are for a video, a folder or a live source.")
    try:
        with open_client(options) as client, client.hold() if options.hold_s else nullcontext():
            kind, array, settings = frame if frame.kind == "image" else frame.for_lasers(client.status()["shape"][0])
            receipt = client.show(kind, array, wait=options.wait, **settings)
            print(f"frame {receipt.frame} {receipt.state}", flush=True)
            time.sleep(options.hold_s or 0)
    except HoloserveError as error:
        if error.code != "hold_lost":
            raise
        cause = "someone blanked or stopped the panel, or the server restarted"
        raise HoloserveError(error.code, f"It didn't stay up for {options.hold_s:g} s: {cause}.") from None


def _play_live(source: str, meaning: Meaning, feed: Feed, options: Namespace) -> None:
    """A source that has never opened is more likely mistyped than late, so only `--loop` waits for it."""
    settings, opened, lost, due_s = meaning.video_settings(), False, False, 0.0
    while True:
        try:
            for picture in read_live(source, options.fps):
                if lost:
                    log.info("The source is back.")
                opened, lost = True, False
                due_s = max(due_s, time.perf_counter()) + (1 / options.fps if options.fps else 0)
                feed.offer(Frame("image", picture, settings), moving=True)
                time.sleep(max(0, due_s - time.perf_counter()))
            if not options.loop:
                return
        except HoloserveError as error:
            if error.code != "no_source" or not (opened or options.loop):
                raise
            if not lost:
                log.warning("%s Waiting for it.", error.message)
            lost = True
            time.sleep(REOPEN_S)


def _check_names(path: Path, meaning: Meaning) -> None:
    """A loop outlives a bad file, and would wait for ever on a mistyped one."""
    path.stat()
    if path.is_dir():
        list_inputs(path, videos=True)
    meaning.settings()


def send(options: Namespace) -> None:
    meaning, path, live = Meaning.of(options), Path(options.file), is_live(options.file)
    if not (live or path.is_dir() or is_video(path)):
        _send_still(read_frame(path, meaning), options)
        return
    if options.hold_s:
        raise HoloserveError("bad_request", "--hold-s is for one still frame.")
    if not live:
        _check_names(path, meaning)
    with closing(Feed(partial(open_client, options), options.wait, endless=live or options.loop)) as feed:
        if live:
            _play_live(options.file, meaning, feed, options)
            print(f"{feed.shown} frames shown")
            return
        (playlist := Playlist(path, meaning, feed, options.fps, loop=options.loop)).play()
    remark = "; the rest were dropped to keep time" if playlist.dropped else ""
    print(f"{feed.shown} of {feed.shown + playlist.dropped} frames shown{remark}")
