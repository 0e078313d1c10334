"""Running a procedure with a server and a camera."""

import contextlib
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from holoserve.calibration.cameras import open_camera
from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.procedures.crosstalk import measure_crosstalk
from holoserve.calibration.procedures.mapping import measure_mapping
from holoserve.calibration.procedures.response import measure_response, response_from_readings
from holoserve.calibration.procedures.settling import measure_settling
from holoserve.calibration.procedures.setup import Measurement, MeasurementSetup, failure
from holoserve.calibration.procedures.wavefront import measure_wavefront
from holoserve.calibration.records import FORMAT_VERSION, Conditions, Record
from holoserve.calibration.response import direction
from holoserve.cli.calibration.applying import apply_model, apply_record
from holoserve.cli.calibration.verdicts import verdict
from holoserve.cli.lasers import laser_index
from holoserve.cli.outputs import check_suffix, unused, write_picture
from holoserve.cli.remote import open_client
from holoserve.cli.signals import unwinding_on_signals
from holoserve.clients import Client, HoloserveError
from holoserve.optics.levels import Levels
from holoserve.optics.pictures import linear_to_picture
from holoserve.pipeline import Rig
from holoserve.pipeline.modelling import measure_laser
from holoserve.pipeline.remote_rig import RemoteRig
from holoserve.protocol.files import scratch_in

PROCEDURES: dict[str, Callable[..., Measurement]] = {
    "settling": measure_settling,
    "response": measure_response,
    "wavefront": measure_wavefront,
    "mapping": measure_mapping,
    "crosstalk": measure_crosstalk,
}


@contextlib.contextmanager
def _setup(client: Client, remote: RemoteRig, laser: int, camera_name: str) -> Iterator[MeasurementSetup]:
    rig, calibrations = remote.rig, remote.calibrations

    def show(levels: Levels, settled: bool) -> None:
        # The same on every plane, so that it also stands still where colours take turns.
        receipt = client.show_levels(np.broadcast_to(levels, rig.shape), "settled" if settled else "presented")
        if receipt.state != ("settled" if settled else "presented"):
            raise failure("Another client replaced a pattern.")

    with contextlib.closing(open_camera(camera_name, partial(client.capture, laser))) as camera:
        response = calibrations.responses(rig)[laser]
        setup = MeasurementSetup(show, camera, rig.panel, rig.beams[laser], response, flipped_axes=rig.flipped_axes)
        setup.zernike = calibrations.zernike(rig, laser)
        if rig.each(rig.calibration.wavefront, "")[laser]:
            setup.flatness = torch.from_numpy(calibrations.flatness(rig, laser))
        yield setup


def _run(client: Client, remote: RemoteRig, laser: int, options: Namespace) -> tuple[Measurement, MeasuredPanel | None]:
    if getattr(options, "readings", None):
        return response_from_readings(options.readings, options.held_level, remote.rig.level_count), None
    with _setup(client, remote, laser, options.camera) as setup, client.hold(blank_if_lost=True):
        try:
            with tqdm(desc=options.procedure, unit=" frames", mininterval=0.5) as progress:

                def rest() -> None:
                    progress.close()
                    client.blank()

                setup.on_frame, setup.rest = progress.update, rest
                if options.procedure == "model":
                    return measure_laser(setup, remote.rig, remote.calibrations, laser, options.distance_mm)
                return PROCEDURES[options.procedure](setup, *[options.order] if "order" in options else []), None
        finally:  # most of the patterns focus the whole laser
            with contextlib.suppress(HoloserveError):
                client.blank()


def _conditions(client: Client, rig: Rig, laser: int, camera: str | None) -> Conditions:
    status, now = client.status(), datetime.now().astimezone().isoformat(timespec="seconds")
    if camera and status["bench"] and not camera.startswith("simulated"):  # no camera sees that panel's real light
        camera = f"simulated, through {camera}"
    panel = rig.slm.wavelengths_nm[laser], rig.slm.width, rig.slm.height, rig.level_count
    return Conditions(now, version("holoserve"), camera or "power meter", *panel, status["rig"])


@unwinding_on_signals()
def calibrate(options: Namespace) -> None:
    from holoserve.cli.calibration.plots import plot  # a missing extra is found before the measuring

    if options.output:
        check_suffix(options.output, ".json")
    with scratch_in(options.output.parent if options.output else Path()):  # and so is a folder that can't be written
        pass
    with open_client(options) as client:
        remote = RemoteRig.of(client.calibration())
        laser = laser_index(remote.rig, options.laser)
        conditions = _conditions(client, remote.rig, laser, options.camera)
        measurement, measured = _run(client, remote, laser, options)
        record = Record(FORMAT_VERSION, options.procedure, measurement.summary, measurement.results, conditions)
        print(measurement.summary)
        stem = f"{options.procedure}-{conditions.wavelength_nm:.0f}nm-{datetime.now():%Y%m%d-%H%M%S}"
        path = options.output or unused(Path(f"{stem}.json"))
        if measured:
            measured = replace(measured, camera=conditions.camera, preset=conditions.origin.preset)
            measured.write(model_path := unused(path.with_suffix(".npz")))
            record.results["file"] = model_path.name
            print(f"The model is in {model_path}.")
        elif options.procedure == "wavefront":
            record.results["direction"] = direction(remote.calibrations.responses(remote.rig)[laser])
        record.write(path)
        plot(plot_path := unused(path.with_suffix(".png")), record, measurement.readings)
        print(f"Wrote {path} and {plot_path}.")
        if measured:
            apply_model(client, measured)
        else:
            apply_record(client, Record.read(path))
        print(verdict(options.procedure, record.results))


def capture(options: Namespace) -> None:
    check_suffix(options.output, ".png")
    with open_client(options) as client:
        remote = RemoteRig.of(client.calibration())
        with _setup(client, remote, laser_index(remote.rig, options.laser), options.camera) as setup, client.hold():
            time.sleep(remote.rig.slm.settle_ms / 1e3)
            frame = setup.expose()
    if options.linear:
        write_picture(options.output, np.rint(frame * 65535).astype(np.uint16))
    else:
        white = np.partition(frame, -2, axis=None)[-2]  # not a lone hot pixel
        write_picture(options.output, linear_to_picture(torch.from_numpy(frame / white)[None])[..., 0])
