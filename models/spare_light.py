"""A phase-only panel sends out all of each laser, so a dim far-field picture puts its spare light on a carrier.

The carrier's spot is at (1/4, 1/2) cycles a pixel. It and the conjugate picture mirrored in it miss both layouts.
"""

import numpy as np

from holoserve.optics.far_field import Support
from holoserve.optics.levels import Field

_PHASES = np.array([1, 1j, -1, -1j], np.complex64)


def has_room(support: Support) -> bool:
    """Whether a centred support is clear of the spot and of the conjugate."""
    return support.shape[0] < support.panel[0] - 1 and 2 * support.shape[1] <= support.panel[1]


def picture_share(samples: Field, carrier: float = 0) -> float:
    """The amplitude that a unit-power field retains when a carrier is added and only the phase is kept."""
    light = samples + carrier * _PHASES[np.arange(len(samples)) & 3]
    return float(np.mean((light * samples.conj()).real / np.maximum(np.abs(light), 1e-9)))


def _strength(samples: Field, share: float) -> float:
    if share < 0.1:
        return 0.5 / max(share, 1e-6)  # the limit for a strong carrier, where the samples would give mostly noise
    if share > 0.995 * picture_share(samples):
        return 0
    weak, strong = 0.0, 8.0
    for _ in range(12):
        middle = (weak + strong) / 2
        weak, strong = (middle, strong) if picture_share(samples, middle) > share else (weak, middle)
    return weak


def carrier_rows(samples: Field, share: float, columns: int) -> Field:
    """The even and the odd rows of the carrier that leaves the picture just `share` of the amplitude."""
    signs = np.array([[1], [-1]], np.float32)
    rows: Field = _PHASES[np.arange(columns) & 3] * signs * np.float32(_strength(samples, share))
    return rows
