"""The proof that a GPU backend's spots have the light that their receipts predict.

Two searches for the spots' phases end in different holograms, so the CPU's can't be compared. It judges the GPU's.
"""

from typing import TYPE_CHECKING

import numpy as np

from holoserve.optics.patterns import steepest_of_lens
from holoserve.pipeline.frames import Stream
from holoserve.pipeline.frames.spots import SpotsFrame
from holoserve.protocol.errors import HoloserveError

if TYPE_CHECKING:
    from holoserve.pipeline.pipeline import Pipeline

SPREAD_TOLERANCE = 0.015  # a moving frame's spread is predicted from some of its rows
EFFICIENCY_TOLERANCE = 0.03  # as a share


def spots_fault(pipeline: Pipeline, reference: Pipeline) -> str | None:
    """For a grid, whose spots share their waves; for scattered spots in depth; and for those once they have moved."""
    rig, laser = reference.rig, reference.rig.lit_lasers[0]
    beam, stream, random = rig.beams[laser], Stream(), np.random.default_rng(0)
    grid = np.stack(np.meshgrid(*[np.arange(-3, 4) * 0.07] * 2), -1).reshape(-1, 2) + np.array([0.011, 0.017])
    scattered = grid + random.uniform(-0.02, 0.02, grid.shape)
    depths = random.uniform(-0.05, 0.05, len(grid)) / steepest_of_lens(rig.panel, beam, 1)[rig.panel[1] > rig.panel[0]]
    for tilts, dioptres in ((grid, 0), (scattered, depths), (scattered + 0.1 / max(rig.panel), depths)):
        angles_deg = np.vectorize(beam.to_degrees)(tilts) - [beam.to_degrees(one) for one in beam.steering[::-1]]
        options = {"power": np.linspace(0.5, 1, len(grid)), "focus_dioptres": dioptres, "laser": laser}
        try:
            frame = reference.check("spots", angles_deg, **options)
        except HoloserveError:  # the rig's own trim leaves them no room
            continue
        assert isinstance(frame, SpotsFrame)
        levels = pipeline.encode_on_device("spots", angles_deg, **options, stream=stream).cpu()
        said, plane = stream.spots.prediction, levels.view(rig.shape)[laser].flip(rig.flipped_axes)
        seen = reference.reception.spot_solvers[laser].predicted(frame.spots, plane)
        assert said
        if not (
            seen.spread <= (1 + EFFICIENCY_TOLERANCE) * said.spread + SPREAD_TOLERANCE
            and abs(seen.efficiency / said.efficiency - 1) <= EFFICIENCY_TOLERANCE
        ):
            light, receipt = (f"{one.spread:.1%} and {one.efficiency:.1%}" for one in (seen, said))
            return f"has a spread and an efficiency of {light}, where its receipt says {receipt}"
    return None
