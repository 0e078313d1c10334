"""holoserve serve."""

import contextlib
import ctypes
import signal
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from holoserve.cli.server_log import server_log
from holoserve.protocol.keys import ServerKey
from holoserve.server.network.access import Access

if TYPE_CHECKING:
    from holoserve.cli.window.mock import Mock
    from holoserve.server.server import Server

_console_handlers: list[object] = []  # Windows may call one until the process ends


def mock_for(display: str, bench_seed: int | None = None) -> contextlib.AbstractContextManager[Mock | None]:
    if display != "mock":
        return contextlib.nullcontext()
    from holoserve.cli.window.mock import Mock

    return Mock(bench_seed)


def run_until_signal(server: Server, mock: Mock | None, on_ready: Callable[[str], None]) -> None:
    """Ctrl-C, Ctrl-Break and SIGTERM stop it cleanly. A closed terminal kills it, which leaves the panel black."""

    def stop(number: int, frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one doesn't wait for the frame in hand
        server.stop()

    def ready(address: str) -> None:
        if mock:
            mock.follow(address, on_closed=server.stop)
        on_ready(address)

    if mock:
        mock.open()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if sys.platform == "win32":  # SIGBREAK won't do: closing the console raises it too

        @ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint)
        def on_console_event(event: int) -> bool:
            if handled := event == signal.CTRL_BREAK_EVENT and not server.stopping:
                server.stop()
            return handled

        _console_handlers.append(on_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(on_console_event, True)
    server.run(ready)


@server_log()
def serve(options: Namespace) -> None:
    access = Access(options.key and ServerKey.read(options.key), options.trusted_network)
    with mock_for(options.display, options.bench) as mock:
        _serve(options, mock.let_in(access) if mock else access, mock)


def _serve(options: Namespace, access: Access, mock: Mock | None) -> None:
    from holoserve.calibration.bench import Bench
    from holoserve.pipeline import Pipeline, Rig, load_rig
    from holoserve.pipeline.unsaved import UnsavedCalibration
    from holoserve.server.server import Server

    rig = load_rig(options.rig) if options.rig else Rig()
    rig = rig.in_real_light() if options.display == "slm" or options.bench is not None else rig
    build = partial(Pipeline, backend=options.backend)
    pipeline = UnsavedCalibration(options.rig).take_up(rig, build) if options.rig else build(rig)
    lasers, rows, columns = pipeline.rig.shape
    colours, encoder = "RGB" if lasers == 3 else "mono", pipeline.rig.encoder.name
    summary = f"{columns} x {rows} {colours}, {encoder} on {pipeline.backend.name}, display {options.display}"
    choice = f"The backend is {pipeline.backend.name}: {pipeline.backend_reason}."
    panels = [
        f"{one['panel']} at {own:g} nm"
        for one, own in zip(pipeline.laser_descriptions, rig.slm.wavelengths_nm, strict=True)
    ]
    choice += f"\nThe panel is {', '.join(panels)}."
    bench = None if options.bench is None else Bench(rig.panel, rig.slm.wavelengths_nm, rig.level_count, options.bench)
    places = options.bind, access, options.events, options.rig and options.rig.absolute()
    server = Server(pipeline, options.display, options.screen, *places, bench)
    run_until_signal(
        server, mock, lambda address: print(f"holoserve is ready on {address} ({summary})\n{choice}", flush=True)
    )
