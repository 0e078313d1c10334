"""Spots beside slmsuite's, which gets the fewest steps that bring it level in spread and efficiency."""

import logging
import math
import os
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from slmsuite.hardware.cameras.simulated import SimulatedCamera
from slmsuite.hardware.cameraslms import FourierSLM
from slmsuite.hardware.slms.simulated import SimulatedSLM
from slmsuite.holography.algorithms import CompressedSpotHologram, SpotHologram

from holoserve.cli.benchmark.manual import Table, short, sized, title
from holoserve.cli.benchmark.processes import apart
from holoserve.cli.benchmark.timing import elapsed_ms
from holoserve.optics.beam import CPU, phasors
from holoserve.optics.spot_waves import Numbers, SpotWaves
from holoserve.pipeline import Pipeline, Rig

COUNTS = 10, 100, 1000
LEVEL_SPREAD, LEVEL_EFFICIENCY = 0.01, 0.01  # the peer is level under this spread, and within this of our efficiency
MOST_STEPS = 30
LONGEST_S = 60  # times --seconds, after which the peer is stopped where it has got to
REACH = 0.19  # cycles a pixel

Score = tuple[float, float]


def _score(radians: Any, tilts: Numbers, bends: Numbers, powers: Numbers) -> Score:
    """The spread and the efficiency, without the pixel's envelope, which slmsuite leaves out."""
    light = phasors(torch.from_numpy(np.asarray(radians, np.float32)))
    shares = SpotWaves.of((len(light), len(light.T)), tilts, bends, CPU).amplitudes(light).abs().square().numpy()
    return float(np.std(shares / powers) / np.mean(shares / powers)), float(shares.sum())


def _until_level(
    make: Callable[[], Any], score: Callable[[Any], Score], ours: Score, most_s: float
) -> tuple[float, Score]:
    """The ms that the peer takes, less those of judging it after each step, and how far it got."""
    start, judging_s, scores = time.perf_counter(), 0.0, list[Score]()

    def done(hologram: Any) -> bool:
        nonlocal judging_s
        began = time.perf_counter()
        scores.append(score(hologram.phase))
        judging_s += time.perf_counter() - began
        level = scores[-1][0] <= LEVEL_SPREAD and scores[-1][1] >= ours[1] - LEVEL_EFFICIENCY
        return level or (len(scores) > 1 and began - start > most_s)

    make().optimize("WGS-Kim", MOST_STEPS, verbose=False, callback=done)
    return 1e3 * (time.perf_counter() - start - judging_s), scores[-1]


def _table(rig: Rig, seconds: float) -> Table:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    pipeline, beam, random = Pipeline(rig, "cpu"), rig.beams[0], np.random.default_rng(0)
    slm = SimulatedSLM(rig.panel[::-1], pitch_um=(beam.pitch_um,) * 2, wav_um=beam.wavelength_nm / 1e3)
    system, side = FourierSLM(SimulatedCamera(slm, (64, 64)), slm), 2 ** math.ceil(math.log2(max(rig.panel)))
    yield title(rig), "Our ms", "Spread, efficiency", "slmsuite's ms", "Spread, efficiency", "Ratio"
    for count in COUNTS:
        # On the samples of the peer's FFT, which can put them nowhere else, and with room between them.
        places = math.ceil(math.sqrt(4 * count))
        step, cells = max(2, int(2 * REACH * side / places)), random.choice(places**2, count, replace=False)
        samples = step * (np.column_stack(np.divmod(cells, places)) - places // 2)
        tilts = (samples + random.integers(step // 2, size=samples.shape)) / side
        angles_deg, envelope = np.vectorize(beam.to_degrees)(tilts[:, ::-1]), np.sinc(tilts).prod(1) ** 2
        for name, dioptres in (
            ("SpotHologram", np.zeros(count)),
            ("CompressedSpotHologram", random.uniform(-1, 1, count)),
        ):
            score = partial(
                _score, tilts=tilts, bends=dioptres * beam.pitch_um**2 / 2e3 / beam.wavelength_nm, powers=np.ones(count)
            )
            ours = partial(pipeline.encode, "spots", angles_deg, power=envelope, focus_dioptres=dioptres)
            own, own_ms = score(ours()[0] * (math.tau / 256)), float(np.median([elapsed_ms(ours) for _ in range(3)]))
            vectors = np.vstack([tilts.T[::-1] * beam.wavelength_px, dioptres * beam.wavelength_nm * -1e-9])
            make = partial(SpotHologram, (side, side), vectors[:2], cameraslm=system)
            if name != "SpotHologram":
                make = partial(CompressedSpotHologram, vectors, cameraslm=system)
            label = f"{count} spots {'in depth' if dioptres.any() else 'in a plane'}, `{name}`"
            peer_ms, peers = _until_level(make, score, own, LONGEST_S * seconds)
            own_cell, peer_cell = (f"{spread:.2%}, {efficiency:.2f}" for spread, efficiency in (own, peers))
            yield label, short(own_ms), own_cell, short(peer_ms), peer_cell, f"**{peer_ms / own_ms:.0f}x**"


def spots(options: Namespace) -> Table:
    with mock.patch.dict(os.environ):
        os.environ.pop("OMP_WAIT_POLICY", None)
        yield from apart(_table, sized(options, lasers=1), options.seconds)
