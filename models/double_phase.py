"""Double phase: a checkerboard of the field's phase plus and minus the arccosine of its amplitude."""

import torch
from torch import Tensor

# Under this amplitude the phase is mostly noise, and a checkerboard that followed it would shed bright speckle.
# There the checkerboard leans to the field's mean phase. Above it, this is the textbook formula.
DARK = 0.16


def _checkerboard(field: Tensor) -> Tensor:
    rows, columns = (1.0 - 2 * (torch.arange(length, device=field.device) % 2) for length in field.shape[-2:])
    return torch.outer(rows, columns)


def textbook_phase(field: Tensor) -> Tensor:
    """In radians, for a (..., H, W) field: the baseline that encoders are measured against."""
    return field.angle() + _checkerboard(field) * field.abs().clamp(max=1).acos()


def double_phase_light(field: Tensor) -> Tensor:
    """exp(i (phase +- acos A)) is the field plus sqrt(1 - A^2) at right angles to it, with no acos to take."""
    amplitude = field.abs()
    leaning = field + 2 * (DARK - amplitude).relu()
    return field + 1j * leaning.sgn() * (_checkerboard(field) * (1 - amplitude.square()).relu().sqrt())
