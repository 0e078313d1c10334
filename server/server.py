"""The three loops, started and stopped together."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from holoserve.pipeline import Pipeline
from holoserve.protocol.messages import DEFAULT_ADDRESS
from holoserve.server.displays import open_display
from holoserve.server.endpoint import Endpoint
from holoserve.server.ledger import Ledger
from holoserve.server.operations import Operations
from holoserve.server.stages import Stages


class Server:
    def __init__(
        self,
        pipeline: Pipeline,
        display: str = "mock",
        screen: str | None = None,
        address: str = DEFAULT_ADDRESS,
        trusted_network: bool = False,
    ) -> None:
        self._pipeline, self._display, self._screen = pipeline, display, screen
        self._address, self._trusted_network = address, trusted_network
        self._stop = threading.Event()

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def stop(self) -> None:
        """From any thread, or a signal handler."""
        self._stop.set()

    def run(self, on_ready: Callable[[str], None]) -> None:
        """Serve until stopped, with the display on this thread. `on_ready` gets the address once all is warm."""
        pipeline = self._pipeline
        with ExitStack() as stack:
            # Memory and thread pools belong to a thread, so the one that will encode is the one to warm up.
            encoder = stack.enter_context(ThreadPoolExecutor(1, "holoserve-encoder"))
            encoder.submit(pipeline.warm_up).result()
            endpoint = stack.enter_context(closing(Endpoint(self._address, self._trusted_network)))
            black = pipeline.check("levels", pipeline.idle_levels())
            idle = black.array
            display = stack.enter_context(closing(open_display(self._display, self._screen, idle, pipeline.simulator)))
            ledger = Ledger(endpoint.wake)
            stages = Stages(ledger, idle, self._stop)
            facts = {"display": self._display, "display_route": display.route}
            operations = stack.enter_context(closing(Operations(pipeline, stages, ledger, endpoint.wake, black, facts)))
            socket = stack.enter_context(ThreadPoolExecutor(1, "holoserve-socket"))
            stack.callback(self.stop)
            loops = [
                encoder.submit(stages.run_encoder),
                socket.submit(endpoint.run, operations.handle, operations.drop_silent_clients, self._stop),
            ]
            for loop in loops:
                loop.add_done_callback(lambda _: self.stop())
            on_ready(endpoint.address)
            stages.run_display(display)
        for loop in loops:
            loop.result()
