"""holoserve demo: a server, its mock window, and a client that streams through the real socket."""

import itertools
import time
from argparse import Namespace
from concurrent.futures import Future, ThreadPoolExecutor

from holoserve.cli.outputs import filling, write_levels, write_picture
from holoserve.cli.serve import mock_for, run_until_signal
from holoserve.clients import Client, HoloserveError
from holoserve.clients.demo_scene import DemoScene
from holoserve.pipeline import Pipeline, Rig
from holoserve.server.displays.screens import list_screens
from holoserve.server.server import Server

WIDTH, HEIGHT = 512, 288  # live on two cores
FRAME_S = 1 / 24


def _choose_display(options: Namespace) -> str:
    if options.display is None and options.save:
        try:
            list_screens()
        except HoloserveError:
            print("There is no screen, so the pictures are only saved.")
            return "none"
    return str(options.display or "mock")


def _stream(server: Server, address: str, pipeline: Pipeline, options: Namespace) -> None:
    scene, start = DemoScene(WIDTH, HEIGHT), time.perf_counter()
    print(f"Streaming to {address}. Press Ctrl-C to stop.", flush=True)
    try:
        with Client(address, timeout_s=5, name="holoserve demo") as client:
            for number in range(options.frames) if options.frames else itertools.count():
                began = time.perf_counter()
                picture, depth_mm = scene.frame(number * FRAME_S if options.save else began - start)
                client.show_image(picture, depth_mm=depth_mm)
                if options.save:
                    levels = client.snapshot()
                    names = [f"{number:04}-{what}.png" for what in ("scene", "phase", "light")]
                    with filling(options.save, names) as waiting:
                        write_picture(waiting / names[0], picture)
                        write_levels(waiting / names[1], levels)
                        write_picture(waiting / names[2], pipeline.simulator(levels).picture())
                time.sleep(max(0, began + FRAME_S - time.perf_counter()))
                if server.stopping:
                    return
            status = client.status()
        print(f"{status['frames']['presented']} frames at {status['fps']:.1f} a second.")
    except HoloserveError:
        if not server.stopping:  # otherwise the last frame was merely cut off
            raise


def demo(options: Namespace) -> None:
    display, streams = _choose_display(options), list[Future[None]]()
    with mock_for(display) as mock, ThreadPoolExecutor(1, "holoserve-demo") as streamer:
        pipeline = Pipeline(Rig().merged(slm={"width": WIDTH, "height": HEIGHT}))
        server = Server(pipeline, display, address="tcp://127.0.0.1:*")

        def start_streaming(address: str) -> None:
            streams.append(streamer.submit(_stream, server, address, pipeline, options))
            streams[0].add_done_callback(lambda _: server.stop())

        run_until_signal(server, mock, start_streaming)
    streams[0].result()
