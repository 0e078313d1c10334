"""holoserve watch: the mock's window, on any running server."""

import contextlib
import multiprocessing
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection

from holoserve.cli.remote import open_client
from holoserve.clients import Client
from holoserve.pipeline.remote_rig import RemoteRig
from holoserve.server.displays.viewer import Update, Viewer, describe_stream, yield_to_the_server

ASK_EVERY_S = 0.1


def _feed(client: Client, pipe: Connection) -> None:
    """Answer each of the viewer's requests. Levels are fetched only when they have changed."""
    revision, presented = None, None
    with pipe, contextlib.suppress(EOFError, ConnectionError):
        while pipe.recv():
            status, simulator, cycle = client.status(), None, None
            if (new_rig := (status["revision"], status["events"])) != revision:
                simulator, revision, presented = RemoteRig.of(client.calibration()).simulator(), new_rig, None
            if status["frames"]["presented"] != presented:
                cycle, presented = client.snapshot("cycle"), status["frames"]["presented"]
            pipe.send(Update(cycle, simulator, *describe_stream(status)))
            time.sleep(ASK_EVERY_S)


def watch(options: Namespace) -> None:
    yield_to_the_server()
    with open_client(options) as client, ThreadPoolExecutor(1) as feeder:
        client.status()
        viewer, (near_end, far_end) = Viewer(f"holoserve watch: {options.connect}"), multiprocessing.Pipe()
        feeding = feeder.submit(_feed, client, far_end)
        with near_end, contextlib.suppress(EOFError, ConnectionError):
            viewer.run(near_end)
        feeding.result()
