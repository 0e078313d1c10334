"""holoserve doctor."""

from argparse import Namespace
from collections.abc import Iterator

from holoserve.models.backends.cuda import why_no_gpu
from holoserve.models.networks.tensorrt_engine import installed_module
from holoserve.pipeline import Pipeline, Rig, load_rig
from holoserve.pipeline.backends import BACKENDS
from holoserve.protocol.errors import HoloserveError
from holoserve.server.displays.desktops.desktop import Finding
from holoserve.server.displays.diagnosis import diagnose
from holoserve.server.displays.screens import find_screen, list_screens

BEYOND_THE_PORT = (
    "Nothing after the video port can be seen: the cable, adapters, the controller's own table, and the driver's "
    "temporal dithering. `holoserve calibrate response` measures their sum."
)


def _screens(name: str | None, rig: Rig) -> Iterator[Finding]:
    try:
        yield Finding("Screens", "ok", "; ".join(map(str, list_screens())))
        if name is None:
            yield Finding("The panel's screen", "unseen", "Shutter the laser, and name it with --screen.")
        else:
            yield from diagnose(find_screen(name), rig)
    except HoloserveError as error:
        yield Finding("Screens", "fault", error.message)
    yield Finding("The cable", "unseen", BEYOND_THE_PORT)


def _backends(rig: Rig) -> Iterator[Finding]:
    for name in BACKENDS:
        absent = name != "cpu" and (why_no_gpu() or (name == "tensorrt" and not installed_module()))
        try:
            pipeline = Pipeline(rig, name)
            pipeline.warm_up()
            yield Finding(f"Backend {name}", "ok", f"It runs {rig.encoder.name} on {pipeline.description['runtime']}.")
        except HoloserveError as error:
            yield Finding(f"Backend {name}", "unseen" if absent else "fault", error.message)


def doctor(options: Namespace) -> None:
    rig, faults = load_rig(options.rig) if options.rig else Rig(), 0
    for findings in (_screens(options.screen, rig), _backends(rig)):
        for finding in findings:
            faults += finding.verdict in ("fault", "doubt")
            print(f"{finding.verdict.upper():7}{finding.check}: {finding.detail}", flush=True)
    if faults:
        raise HoloserveError("bad_screen", f"{faults} of the checks found a fault, or a doubt.")
