"""holoserve spots."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np

from holoserve.calibration.spot_files import SpotFile, read_powers
from holoserve.cli.patterns import pattern_settings
from holoserve.cli.remote import open_client
from holoserve.clients import Client, HoloserveError
from holoserve.protocol.files import scratch_in
from holoserve.protocol.spots import MAX_SPOTS, spot_table

DEFAULT_PITCH_DEG = 0.05
LASERS = "red", "green", "blue"


def _listed(options: Namespace) -> SpotFile:
    if options.file:
        if options.pitch_deg is not None or options.centre_deg:
            raise HoloserveError("bad_request", "--pitch-deg and --centre-deg are for --grid.")
        return SpotFile.read(options.file)
    if (count := options.grid[0] * options.grid[1]) > MAX_SPOTS:
        raise HoloserveError("too_large", f"That grid has {count} spots; the limit is {MAX_SPOTS}.")
    steps = np.stack(np.meshgrid(*(np.arange(side) - (side - 1) / 2 for side in options.grid)), -1).reshape(-1, 2)
    pitch_deg = DEFAULT_PITCH_DEG if options.pitch_deg is None else options.pitch_deg
    return SpotFile(spot_table((steps * pitch_deg + (options.centre_deg or 0)).round(12)), np.ones(count))


def _settings(options: Namespace, listed: SpotFile, client: Client) -> dict[str, Any]:
    if options.laser and client.status()["shape"][0] == 1:
        raise HoloserveError("bad_request", "The rig has one laser. Leave out --laser.")
    pattern = pattern_settings(options.pattern or "of plain spots", options)
    return {
        "laser": LASERS.index(options.laser) if options.laser else None,
        "unit": listed.unit,
        "pattern": {"name": options.pattern, **pattern} if options.pattern else None,
    }


def spots(options: Namespace) -> None:
    listed = _listed(options)
    if options.corrections and not options.camera:
        raise HoloserveError("bad_request", "--corrections is for --camera.")
    if options.output:
        taken = options.measured and options.measured.resolve()
        if options.output.suffix.lower() != ".csv" or options.output.resolve() == taken:
            raise HoloserveError("bad_file", f"Can't write {options.output}. Choose a .csv that isn't --measured.")
        with scratch_in(options.output.parent):  # a folder that can't be written is found before the measuring
            pass
    places, power, dioptres = listed.table[:, :2], listed.table[:, 2], listed.table[:, 3]
    if options.measured:
        from holoserve.pipeline.feedback import corrected

        corrections, spread = corrected(listed.corrections, power, read_powers(options.measured))
        listed = replace(listed, corrections=corrections)
        print(f"The measured spread is {spread:.2%}.")
    with open_client(options) as client:
        settings = _settings(options, listed, client)
        if options.camera:
            from holoserve.pipeline.feedback import CORRECTIONS, balance_spots

            most = options.corrections or CORRECTIONS
            balance = balance_spots(
                client, places, power, dioptres, camera=options.camera, corrections=most, **settings
            )
            listed, receipt = replace(listed, corrections=balance.corrections), balance.receipt
            spreads = ", ".join(f"{one:.2%}" for one in balance.spreads)
            summary = f"the camera saw a spread of {spreads}, and the best is on the panel"
        else:
            # Corrections hold for the phases that they were measured with, which the powers as wanted give again.
            receipt = client.show_spots(places, power, dioptres, **settings)
            if (listed.corrections != 1).any():
                receipt = client.show_spots(places, power * listed.corrections, dioptres, **settings)
            summary = f"the predicted spread is {receipt.spread or 0:.2%}"
    if receipt.efficiency is None:
        raise HoloserveError("failed", "Another client's frame replaced the spots before they were shown.")
    light = f"{len(places)} spots with {receipt.efficiency:.0%} of the laser"
    print(f"frame {receipt.frame} {receipt.state}: {light}; {summary}")
    if options.output:
        listed.write(options.output)
