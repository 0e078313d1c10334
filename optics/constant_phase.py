"""A field's constant phase, which is free to choose."""

from torch import Tensor

from holoserve.optics.beam import phasors

LEAST_COHERENCE = 0.25


def centring_rotation(samples: Tensor) -> Tensor:
    """For (C, n) samples of C fields, the unit factors that bring each one's mean phase to zero.

    A tilted or diffuse field has no mean phase but noise, and is left nearly as it is, so that it doesn't flicker.
    """
    mean = samples.mean(-1)
    pull = (LEAST_COHERENCE * samples.abs().mean(-1) - mean.abs()).relu()
    return phasors(-(mean + pull).angle())
