"""The three loops, started and stopped together."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path

import zmq

from holoserve.calibration.bench import Bench
from holoserve.pipeline import Pipeline
from holoserve.protocol.errors import HoloserveError
from holoserve.protocol.messages import DEFAULT_ADDRESS
from holoserve.server.access import Access, Doorkeeper
from holoserve.server.background import Background
from holoserve.server.displays import open_display
from holoserve.server.displays.display import Display
from holoserve.server.displays.on_bench import OnBench
from holoserve.server.encoding import Encoding
from holoserve.server.endpoint import Endpoint
from holoserve.server.events import Events, address_beside
from holoserve.server.intake import Intake
from holoserve.server.ledger import Ledger
from holoserve.server.operations import Operations
from holoserve.server.panel_operations import PanelOperations
from holoserve.server.presenter import Encoded, Presenter
from holoserve.server.settings import Settings


@dataclass
class Server:
    pipeline: Pipeline
    display: str = "mock"
    screen: str | None = None
    address: str = DEFAULT_ADDRESS
    access: Access = field(default_factory=Access)
    events_address: str | None = None  # by default, any port beside the main one
    rig_file: Path | None = None  # where live settings are saved
    bench: Bench | None = None
    _stop: threading.Event = field(default_factory=threading.Event)

    @property
    def stopping(self) -> bool:
        return self._stop.is_set()

    def stop(self) -> None:
        """From any thread, or a signal handler."""
        self._stop.set()

    def run(self, on_ready: Callable[[str], None]) -> None:
        """Serve until stopped, with the display on this thread. `on_ready` gets the address once all is warm."""
        with ExitStack() as stack:
            # Memory and thread pools belong to a thread, so the one that will encode is the one to warm up.
            encoder = stack.enter_context(ThreadPoolExecutor(1, "holoserve-encoder"))
            encoder.submit(self.pipeline.warm_up).result()
            context = zmq.Context()
            stack.callback(context.destroy)
            doorkeepers = [Doorkeeper(context, self.access.key)] if self.access.key else []
            endpoint = stack.enter_context(closing(Endpoint(context, self.address, self.access)))
            events = Events(context, self.events_address or address_beside(endpoint.address), self.access)
            display = stack.enter_context(closing(self._open_display()))
            stack.callback(events.close)
            operations = self._operations(stack, endpoint, display, events)
            sockets = stack.enter_context(ThreadPoolExecutor(2, "holoserve-socket"))
            stack.callback(self.stop)
            loops = [
                encoder.submit(operations.panel.encoding.run, self._stop),
                sockets.submit(endpoint.run, operations.handle, operations.panel.part, self._stop),
                *(sockets.submit(doorkeeper.run, self._stop) for doorkeeper in doorkeepers),
            ]
            for loop in loops:
                loop.add_done_callback(lambda _: self.stop())
            on_ready(endpoint.address)
            operations.panel.presenter.run(self._stop)
        for loop in loops:
            loop.result()

    def _open_display(self) -> Display:
        if self.bench and self.display == "slm":
            raise HoloserveError(
                "bad_screen", "The simulated bench has no screen. Leave out --bench, or --display slm."
            )
        rig, black = self.pipeline.rig, self.pipeline.black.array
        display = open_display(self.display, self.screen, rig, black[:1] if rig.sequential else black)
        return OnBench(display, self.bench) if self.bench else display

    def _operations(self, stack: ExitStack, endpoint: Endpoint, display: Display, events: Events) -> Operations:
        idle = self.pipeline.idle.array
        ledger, intake = Ledger(endpoint.wake), Intake(self.pipeline.backend.pin)
        stack.callback(intake.pool.release)
        presenter = Presenter(display, Encoded(None, idle[None], self.pipeline), ledger, events, endpoint.wake)
        builder, camera = (
            stack.enter_context(closing(Background(name, endpoint.wake))) for name in ("build", "camera")
        )
        settings, encoding = Settings(self.pipeline, self.rig_file), Encoding(ledger, presenter, idle.new_empty)
        facts = {
            "version": version("holoserve"),
            "display": self.display,
            "display_route": display.route,
            "refresh": asdict(display.refresh),
            "events": events.address,
            "bench": self.bench is not None,
        }
        panel = PanelOperations(settings, intake, encoding, presenter, ledger, builder)
        return Operations(panel, self.bench, camera, facts)
