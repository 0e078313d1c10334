"""holoserve send."""

import itertools
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from holoserve.cli.remote import open_client
from holoserve.clients import Client, HoloserveError
from holoserve.files import Frame, Meaning, is_video, list_inputs, read_frame, read_video
from holoserve.files.frames import frame_options

FOLDER_FPS = 10

Timed = tuple[float, Callable[[], Frame]]  # how many seconds it stays, and how to read it


def _video(options: Namespace, far_field: bool) -> Iterator[Timed]:
    if options.kind not in (None, "image") or options.phase or options.variable:
        raise HoloserveError("bad_request", "A video holds pictures. Leave out --as, --phase and --variable.")
    settings = frame_options(Meaning.of(options))
    if far_field and options.full_scale is None:  # or ORAP would set each frame's brightness anew
        settings["full_scale"] = "smooth"
    for duration_s, picture in read_video(options.file):
        yield (
            1 / options.fps if options.fps else duration_s,
            lambda picture=picture: Frame("image", picture(), settings),
        )  # type: ignore[misc]


def _folder(options: Namespace) -> Iterator[Timed]:
    return (
        (1 / (options.fps or FOLDER_FPS), partial(read_frame, path, Meaning.of(options)))
        for path in list_inputs(options.file)
    )


def _play(client: Client, frames: Iterable[Timed], wait: str, keep_time: bool) -> tuple[int, int]:
    """Return how many frames there were, and how many were dropped to keep time. The last never is."""
    due_s, count, dropped = None, 0, 0
    for (duration_s, read), following in itertools.pairwise(itertools.chain(frames, [None])):  # type: ignore[misc]
        count += 1
        if keep_time and following and due_s and time.perf_counter() > due_s + duration_s:
            due_s, dropped = due_s + duration_s, dropped + 1
            continue
        kind, array, settings = read()
        time.sleep(max(0, (due_s or 0) - time.perf_counter()))
        began_s = time.perf_counter()
        client.show(kind, array, wait=wait, **settings)
        due_s = (due_s if keep_time and due_s else began_s) + duration_s
    return count, dropped


def send(options: Namespace) -> None:
    video = not options.file.is_dir() and is_video(options.file)
    if not (video or options.file.is_dir()):
        if options.fps or options.loop:
            raise HoloserveError("bad_request", "--fps and --loop are for a video or a folder.")
        kind, array, settings = read_frame(options.file, Meaning.of(options))
        with open_client(options) as client:
            receipt = client.show(kind, array, wait=options.wait, **settings)
        print(f"frame {receipt.frame} {receipt.state}")
        return
    with open_client(options) as client:
        once = (
            partial(_video, options, client.status()["encoder"]["name"] == "orap")
            if video
            else partial(_folder, options)
        )
        rounds = (once() for _ in (itertools.count() if options.loop else [0]))
        count, dropped = _play(client, itertools.chain.from_iterable(rounds), options.wait, keep_time=video)
    print(f"{count - dropped} of {count} frames shown" + "; the rest were dropped to keep time" * bool(dropped))
