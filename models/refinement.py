"""Projection steps that improve any encoder's result, at one FFT pair a step."""

from torch import Tensor

from holoserve.models.encoder import Realise
from holoserve.optics.far_field import Support
from holoserve.optics.fourier import filter_, fresh_field

MOMENTUM, STEP = 0.8, 1.25  # a step of 1.38 would be unstable


def refine_near_field(light: Tensor, wanted: Tensor, passband: Tensor, steps: int, realise: Realise | None) -> Tensor:
    """Bring the part of unit-amplitude `light` that is in the passband closer to `wanted`. Return what to ask for."""
    asked, previous = light, None
    for _ in range(steps):
        light = realise(asked) if realise else asked
        ahead = light.clone() if previous is None else previous.lerp(light, 1 + MOMENTUM)
        previous, asked = light, ahead.sub_(filter_(ahead - wanted, passband), alpha=STEP).sgn_()
    return asked


def refine_far_field_(light: Tensor, amplitude: Tensor, support: Support, steps: int, realise: Realise | None) -> None:
    """Bring the far field of unit-amplitude `light` closer to `amplitude`, in place. Outside the support it is free."""
    spare = fresh_field(support.panel, light.device)
    for _ in range(steps):
        if realise:  # going on from what was asked for would push clipped pixels further still
            light.copy_(realise(light))
        far = support.from_panel_(spare.copy_(light))
        present = far.abs()
        # Overshooting by the error makes up for what the phase-only panel takes back.
        change = (2 * amplitude - present).clamp_(min=0).sub_(present)
        light.add_(support.to_panel(far.sgn_().mul_(change), spare)).sgn_()
