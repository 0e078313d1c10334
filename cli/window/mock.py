"""The mock: the window in a process of its own, which lives and ends with the server.

This loads nothing heavy, so that both processes can load torch side by side.
"""

import contextlib
import multiprocessing
import signal
import tempfile
import threading
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self

import msgspec
import zmq

from holoserve.cli.window import open_window
from holoserve.cli.window.remote import Remote
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.keys import FORMAT_VERSION, ClientKey
from holoserve.server.network.access import Access

CLOSING_S = 3


def _main(pipe: Connection) -> None:
    """When asked, open the window and send None, or the error. Then take the server's address."""
    for number in (signal.SIGINT, signal.SIGTERM):  # these may reach both processes, and the server ends this one
        signal.signal(number, lambda *_: None)
    with contextlib.suppress(EOFError, ConnectionError):  # the server is gone
        try:
            window = open_window("holoserve mock", before_opening=pipe.recv)
        except HoloserveError as error:
            pipe.send(error)
            return
        pipe.send(None)
        window.run(pipe.recv(), ended=pipe.poll)


class Mock:
    """Make it early. `open` it before the server runs, and have it `follow` the server once that is ready."""

    def __init__(self, bench_seed: int | None = None) -> None:
        context, self._closing = multiprocessing.get_context("spawn"), contextlib.ExitStack()
        self._pipe, far_end = context.Pipe()
        with far_end:
            self._process = context.Process(target=_main, args=[far_end], daemon=True)
            self._process.start()
        self._remote, self._following = Remote("", bench_seed=bench_seed), False

    def let_in(self, access: Access) -> Access:
        """Where the server has keys, the window gets one that only this run knows."""
        if access.key is None:
            return access
        public, secret = (half.decode() for half in zmq.curve_keypair())
        key, folder = ClientKey(FORMAT_VERSION, public, secret, access.key.public), tempfile.TemporaryDirectory()
        key.write(path := Path(self._closing.enter_context(folder)) / "window.key")
        self._remote = replace(self._remote, key=path)
        return replace(access, key=msgspec.structs.replace(access.key, clients=access.key.clients | {"": key.public}))

    def open(self) -> None:
        try:
            self._pipe.send("open")
            fault = self._pipe.recv()
        except EOFError, ConnectionError:
            fault = HoloserveError("no_screen", "The mock window failed to open. Use --display none to do without.")
        if fault:
            raise fault

    def follow(self, address: str, on_closed: Callable[[], None]) -> None:
        def await_closing() -> None:
            wait([self._process.sentinel])
            on_closed()

        address = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
        with contextlib.suppress(ConnectionError):
            self._pipe.send(replace(self._remote, address=address))
        self._following = True
        threading.Thread(target=await_closing, name="holoserve-mock", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        with self._closing:
            self._pipe.close()
            self._process.join(CLOSING_S if self._following else 0)  # it may have a dropped video to end
            lost = self._process.exitcode
            self._process.kill()
            self._process.join()
        if lost and not failure:
            raise HoloserveError("no_screen", "The mock window was lost. Start the server again.")
