"""Starting the mock window's process. This loads nothing heavy, so that both processes can load torch side by side."""

import multiprocessing
import signal
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

_started_early: list[tuple[BaseProcess, Connection]] = []


def _main(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches this process too; the server ends it
    from holoserve.server.displays.viewer import run_viewer

    run_viewer(pipe)


def start_viewer() -> tuple[BaseProcess, Connection]:
    """Its window opens once something is sent."""
    if _started_early:
        return _started_early.pop()
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    with far_end:
        (process := context.Process(target=_main, args=[far_end], daemon=True)).start()
    return process, pipe


def start_viewer_early() -> None:
    _started_early.append(start_viewer())
