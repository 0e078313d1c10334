"""A field's constant phase, which is free to choose."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

LEAST_COHERENCE = 0.25


def centring_rotation(samples: NDArray[Any]) -> NDArray[np.complex128]:
    """For (C, n) samples of C fields, the unit factors that bring each one's mean phase to zero.

    A tilted or diffuse field has no mean phase but noise, and is left nearly as it is, so that it doesn't flicker.
    """
    mean = samples.mean(axis=-1, dtype=np.complex128)
    pull = np.maximum(LEAST_COHERENCE * np.abs(samples).mean(axis=-1) - np.abs(mean), 0)
    rotation: NDArray[np.complex128] = np.exp(-1j * np.angle(mean + pull))
    return rotation
