"""Black beneath the panel's window, held by a process that outlives the server. It loads no torch."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktop import desktop_of
from holoserve.server.displays.screens import Screen, list_screens

TEND_EVERY_S, HEARTBEAT_S = 0.1, 1.0
READY = b"ready"
# This one exits at once, so that whatever kills the server's descendants doesn't find the process that it starts.
LAUNCHER = "import subprocess, sys; subprocess.Popen(sys.argv[1:], stdin=0, stdout=1, stderr=1)"


def _start_detached(*arguments: str) -> subprocess.Popen[bytes]:
    """With no terminal, process group, pipe or working folder of the server's."""
    command = [sys.executable, "-ISc", LAUNCHER, sys.executable, "-m", __name__, *arguments]
    paths = os.pathsep.join(str(Path(one).absolute()) for one in sys.path)
    options: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    options |= {"cwd": Path(sys.executable).parent, "env": os.environ | {"PYTHONPATH": paths}}
    if sys.platform != "win32":
        return subprocess.Popen(command, start_new_session=True, **options)
    else:
        flags = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with contextlib.suppress(PermissionError):  # an editor's terminal ends its whole job, and may forbid leaving it
            return subprocess.Popen(command, creationflags=flags | subprocess.CREATE_BREAKAWAY_FROM_JOB, **options)
        return subprocess.Popen(command, creationflags=flags, **options)


class Backdrop:
    """The server's end. Black is on the screen once it is made, and any earlier server's is gone."""

    def __init__(self, screen: Screen, planes: NDArray[np.uint8]) -> None:
        self._screen, self._planes = screen, planes
        self._pipe = self._start()
        self._updates: queue.SimpleQueue[bool] = queue.SimpleQueue()  # False to end
        self._feeder = threading.Thread(target=self._feed, name="holoserve-backdrop", daemon=True)
        self._feeder.start()

    def show(self, planes: NDArray[np.uint8]) -> None:
        """Take the video signal's (1 or 3, H, W) bytes, with no wait."""
        self._planes = planes
        self._updates.put(True)

    def leave(self) -> None:
        """The process stays until its window is dismissed."""
        self._updates.put(False)
        self._feeder.join(10)

    def _start(self) -> IO[bytes]:
        launcher = _start_detached(self._screen.identity)
        assert launcher.stdin and launcher.stdout
        launcher.wait()
        with contextlib.suppress(OSError):  # it has failed, and says why below
            _send(launcher.stdin, self._planes)
        said = b"It said nothing."
        with launcher.stdout as lines:
            for line in lines:
                if (said := line.strip()) == READY:
                    return launcher.stdin
        _close(launcher.stdin)
        raise HoloserveError("no_screen", f"Can't hold black beneath the window. {said.decode(errors='replace')}")

    def _feed(self) -> None:
        while True:
            try:
                if not self._updates.get(timeout=HEARTBEAT_S):
                    return _close(self._pipe)
                message = self._planes
            except queue.Empty:
                message = None
            try:
                _send(self._pipe, message)
            except OSError, ValueError:  # it was killed. If it can't start now, the next heartbeat tries again
                _close(self._pipe)
                with contextlib.suppress(HoloserveError, OSError):
                    self._pipe = self._start()


def _send(pipe: IO[bytes], planes: NDArray[np.uint8] | None) -> None:
    pickle.dump(planes, pipe)
    pipe.flush()


def _close(pipe: IO[bytes]) -> None:
    with contextlib.suppress(OSError):
        pipe.close()


def _receive(pictures: queue.SimpleQueue[NDArray[np.uint8] | None]) -> None:
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the server is gone, perhaps within a message
        while True:
            pictures.put(pickle.load(sys.stdin.buffer))


def _hold(identity: str) -> None:
    """It stays just beneath a server's window, or doctor's, and otherwise on top."""
    planes = pickle.load(sys.stdin.buffer)
    desktop = desktop_of({screen.identity: screen for screen in list_screens()}[identity])
    window, pictures = desktop.open_backdrop(), queue.SimpleQueue[NDArray[np.uint8] | None]()

    def update(planes: NDArray[np.uint8] | None) -> bool:
        if planes is not None:
            red, green, blue = np.broadcast_to(planes, (3, *planes.shape[1:]))
            desktop.paint_backdrop(window, np.dstack([blue, green, red, np.zeros_like(red)]))
        desktop.show(window, desktop.mode(), desktop.claimant())
        return desktop.tend_backdrop(window)

    held = update(planes)
    desktop.dismiss_backdrops(keep=window)
    os.write(1, READY + b"\n")
    threading.Thread(target=_receive, args=[pictures], daemon=True).start()
    while held:
        try:
            held = update(pictures.get(timeout=TEND_EVERY_S))
        except queue.Empty:
            held = update(None)


if __name__ == "__main__":
    try:
        _hold(sys.argv[1])
    except HoloserveError as error:
        sys.exit(error.message)
    os._exit(0)  # Python's own exit would wait for the thread that reads
