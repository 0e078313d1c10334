"""What the window does to its server. All of it runs beside the keys, and `stop` waits for none of the rest."""

import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import numpy as np

from holoserve.cli.outputs import unused, write_picture
from holoserve.cli.window.nudges import Nudge, changes
from holoserve.cli.window.panes import Lit
from holoserve.cli.window.remote import Remote
from holoserve.cli.window.view import View
from holoserve.clients import HoloserveError


class Controls:
    """`say` takes each outcome in words, and whether it is a failure."""

    def __init__(self, remote: Remote, say: Callable[[str, bool], None]) -> None:
        self._remote, self._say = remote, say
        self._in_turn, self._at_once = ThreadPoolExecutor(1, "holoserve-keys"), ThreadPoolExecutor(1, "holoserve-stop")
        self._nudges = queue.SimpleQueue[tuple[str, Nudge]]()
        self._client, self._start_id = remote.client(), ""
        self._sending: subprocess.Popen[str] | None = None

    def nudge(self, nudge: Nudge, start_id: str) -> None:
        """Those that come while the server is busy with one are sent together."""
        self._nudges.put((start_id, nudge))
        self._submit(self._in_turn, self._send_nudges)

    def save_rig(self, start_id: str) -> None:
        def save() -> str:
            self._follow(start_id)
            changed = self._client.save()
            return f"Saved {', '.join(changed)}." if changed else "Nothing has changed."

        self._submit(self._in_turn, save)

    def save_picture(self, lit: Lit, view: View) -> None:
        def save() -> str:
            path = unused(Path(f"holoserve-{lit.kind}-{datetime.now():%Y%m%d-%H%M%S}.png").absolute())
            write_picture(path, np.asarray(lit.in_full(view)))
            return f"Wrote {path}."

        self._submit(self._in_turn, save)

    def stop(self) -> None:
        def stop() -> str:
            with self._remote.client() as client:
                client.stop()
            return "The panel is black, and stays so until F5."

        self._submit(self._at_once, stop, "The panel may NOT be stopped. ")
        self._end_sending()

    def resume(self) -> None:
        def resume() -> str:
            with self._remote.client() as client:
                client.resume()
            return "The server takes frames again."

        self._submit(self._at_once, resume)  # so that it can't overtake a stop, nor land after a later one

    def send(self, paths: list[str]) -> None:
        """By the command itself, so a dropped file means just what it does there, and a video plays."""
        if len(paths) != 1:
            self._say("Drop one file, or one folder.", True)
            return
        self._end_sending()
        path = Path(paths[0]).absolute()
        command = [sys.executable, "-Pum", "holoserve.cli", "send", *self._remote.options(), str(path)]
        self._say(f"Sending {path.name}.", False)
        self._sending = sending = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
        )
        threading.Thread(target=self._relay, args=[sending, path.name], daemon=True).start()

    def close(self) -> None:
        self._end_sending()
        self._at_once.shutdown()
        self._in_turn.shutdown()
        self._client.close()

    def _submit(self, executor: ThreadPoolExecutor, work: Callable[[], str | None], failure: str = "") -> None:
        def run() -> None:
            try:
                if outcome := work():
                    self._say(outcome, False)
            except (HoloserveError, OSError) as error:
                self._say(f"{failure}{error}", True)

        executor.submit(run).add_done_callback(lambda done: done.result())  # which logs a bug

    def _follow(self, start_id: str) -> None:
        """The window has shown that server's own settings, so none that an earlier one lost are relied on."""
        if start_id != self._start_id:
            self._client.close()
            self._client, self._start_id = self._remote.client(), start_id

    def _send_nudges(self) -> None:
        if waiting := [self._nudges.get() for _ in range(self._nudges.qsize())]:
            self._follow(waiting[-1][0])
            status = self._client.status()
            if not (nudges := [nudge for start_id, nudge in waiting if start_id == status["start_id"]]):
                raise HoloserveError("settings_lost", "The server has restarted since that key, so nothing changed.")
            self._client.configure(redraw=True, **changes(status, nudges))

    def _end_sending(self) -> None:
        sending, self._sending = self._sending, None
        if sending:
            sending.kill()

    def _relay(self, sending: subprocess.Popen[str], name: str) -> None:
        said = list[str]()
        with sending:
            for line in sending.stdout or ():
                said = [*said[-1:], line.strip().removeprefix("holoserve: ")]
                self._say(f"{name}: {' '.join(said)}", False)
        if sending.returncode and sending is self._sending:
            self._say(f"{name}: {''.join(said[-1:]) or 'It could not be sent.'}", True)
