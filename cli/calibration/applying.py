"""Putting a measurement, a table or a map in force on a running server."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from holoserve.calibration.measured_panel import MeasuredPanel
from holoserve.calibration.origin import Origin
from holoserve.calibration.records import Record
from holoserve.calibration.response import direction, read_response, rows_of
from holoserve.cli.lasers import laser_index
from holoserve.cli.remote import open_client
from holoserve.clients import Client, HoloserveError
from holoserve.pipeline import Rig
from holoserve.pipeline.calibrations import for_laser, read_map
from holoserve.pipeline.remote_rig import RemoteRig

SAVE_HINT = "It is in force. `holoserve save` keeps it in the rig file."


def _laser_of(rig: Rig, origin: Origin) -> int:
    laser = int(np.abs(np.subtract(rig.slm.wavelengths_nm, origin.wavelength_nm)).argmin())
    if not origin.suits(rig.origin(laser)):
        raise HoloserveError("bad_calibration", f"It was measured at {origin}, but this rig has {rig.origin(laser)}.")
    return laser


def apply_record(client: Client, record: Record) -> None:
    remote, results = RemoteRig.of(client.calibration()), record.results
    try:
        rig, origin = remote.rig, record.conditions.origin
        laser, slm, entries = _laser_of(rig, origin), dict[str, Any](), dict[str, Any]()
        rising = direction(remote.calibrations.responses(rig)[laser])
        match record.procedure:
            case "settling":
                slm["settle_ms"] = results["settle_ms"]
            case "response":  # stripes can't see its sign, so that stays as the rig has it
                sign = -rising if rig.slm.invert else rising
                entries["lut"] = {"rows": [(level, sign * radians) for level, radians in results["rows"]]}
            case "wavefront":  # nor can a focus, which shows only the grey that sharpens it
                entries["zernike"] = results["zernike"]
                origin = msgspec.structs.replace(origin, direction=results.get("direction", rising))
            case "crosstalk":
                entries["crosstalk_rms_px"] = results["crosstalk_rms_px"]
            case "model":
                name = results.get("file", "the .npz file beside it")
                raise HoloserveError("bad_request", f"That is only a model's report. Load {name}.")
            case "mapping":
                signs = [-1 if record.conditions.rig["slm"].get(key) else 1 for key in ("flip_x", "flip_y")]
                matrix = np.multiply(results["px_per_deg"], signs).tolist()
                entries["mapping"] = {"zero_order_px": results["zero_order_px"], "px_per_deg": matrix}
    except (KeyError, TypeError, ValueError) as error:
        raise HoloserveError("bad_calibration", f"The measurement's results are damaged ({error!r}).") from None
    origins = dict.fromkeys(slm | entries, msgspec.to_builtins(origin))
    client.configure(slm=slm, calibration=for_laser(rig, laser, **entries, origin=origins))
    print(SAVE_HINT)


def apply_model(client: Client, measured: MeasuredPanel) -> None:
    rig = RemoteRig.of(client.calibration()).rig
    client.configure(calibration=for_laser(rig, _laser_of(rig, measured.origin), model=measured.entries()))
    print(SAVE_HINT)


def _apply_files(client: Client, lut: Path | None, wavefront: Path | None, colour: str | None) -> None:
    remote = RemoteRig.of(client.calibration())
    rig, entries = remote.rig, dict[str, Any]()
    laser = laser_index(rig, colour)
    if lut:
        entries["lut"] = {"rows": rows_of(read_response(lut, rig.level_count))}
        _, rig = remote.calibrations.merged(rig, {"calibration": for_laser(rig, laser, **entries)})
    if wavefront:
        flatness = read_map(wavefront, rig, laser)
        sign = direction(remote.calibrations.responses(rig)[laser]) if flatness.in_levels else 0
        entries["wavefront"] = flatness.radians(sign or 1)
        entries["origin"] = {"wavefront": msgspec.to_builtins(rig.origin(laser, direction=sign))}
    client.configure(calibration=for_laser(rig, laser, **entries))
    print(SAVE_HINT)


def load(options: Namespace) -> None:
    if bool(options.file) == bool(options.lut or options.wavefront):
        raise HoloserveError("bad_request", "Give either a measurement's file, or --lut and --wavefront, one or both.")
    stored = options.file and (MeasuredPanel if options.file.suffix.lower() == ".npz" else Record).read(options.file)
    with open_client(options) as client:
        if isinstance(stored, MeasuredPanel):
            apply_model(client, stored)
        elif stored:
            apply_record(client, stored)
        else:
            _apply_files(client, options.lut, options.wavefront, options.laser)
