"""Projection steps that improve any encoder's result, at one FFT pair a step."""

from torch import Tensor

from holoserve.optics.far_field import Support
from holoserve.optics.fourier import filter_, fresh_field

MOMENTUM, STEP = 0.8, 1.25  # a step of 1.38 would be unstable


def refine_near_field(light: Tensor, wanted: Tensor, passband: Tensor, steps: int) -> Tensor:
    """Bring the part of unit-amplitude `light` that is in the passband closer to `wanted`."""
    previous = light
    for _ in range(steps):
        ahead = previous.lerp(light, 1 + MOMENTUM)
        previous, light = light, ahead.sub_(filter_(ahead - wanted, passband), alpha=STEP).sgn_()
    return light


def refine_far_field_(light: Tensor, amplitude: Tensor, support: Support, steps: int) -> None:
    """Bring the far field of unit-amplitude `light` closer to `amplitude`, in place. Outside the support it is free."""
    spare = fresh_field(support.panel, light.device)
    for _ in range(steps):
        far = support.from_panel_(spare.copy_(light))
        present = far.abs()
        # Overshooting by the error makes up for what the phase-only panel takes back.
        change = (2 * amplitude - present).clamp_(min=0).sub_(present)
        light.add_(support.to_panel(far.sgn_().mul_(change), spare)).sgn_()
