"""Train a tiny encoder of your own, export it, and compare its light with the shipped network's.

usage: python examples/own_encoder.py [STEPS]
"""

import sys

import torch
from torch import nn

from holoserve.models.training.export import export_encoder
from holoserve.pipeline import Pipeline, Rig
from holoserve.pipeline.reconstruction import complex_field

IRIS, SIDE = 0.7, 64
STEPS = int(sys.argv[1]) if sys.argv[1:] else 300


def behind_iris(field: torch.Tensor, iris: float = IRIS) -> torch.Tensor:
    cycles = torch.fft.fftfreq(SIDE)
    return torch.fft.ifft2(torch.fft.fft2(field) * (torch.hypot(cycles[:, None], cycles) < iris / 2))


def random_fields(count: int) -> torch.Tensor:
    """Smooth fields whose phase stays near 0, as a picture's does."""
    return 0.5 + behind_iris(torch.randn(count, SIDE, SIDE, dtype=torch.complex64), 0.2)


torch.manual_seed(0)
# It takes Re and Im, and gives a phase. Working on cells of 2 x 2 pixels lets it learn a checkerboard.
network = nn.Sequential(
    nn.PixelUnshuffle(2), nn.Conv2d(8, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 4, 1), nn.PixelShuffle(2)
)
optimiser = torch.optim.Adam(network.parameters(), 1e-2)
for _ in range(STEPS):
    fields = random_fields(4)
    phase = network(torch.stack([fields.real, fields.imag], 1))[:, 0]
    loss = (behind_iris(torch.exp(1j * phase)) - fields).abs().square().mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

export_encoder(network, "mine.onnx", iris=IRIS, multiple=2)

rig = Rig().merged(slm={"width": SIDE, "height": SIDE, "wavelengths_nm": [520]}, optics={"iris": IRIS})
field = random_fields(1)
for name, models in (("Mine", ["mine.onnx"]), ("The shipped one", [])):
    pipeline = Pipeline(rig.merged(encoder={"models": models}))
    light = complex_field(pipeline, pipeline.encode("field", field, full_scale=1), focus_mm=0)
    error = (light.abs() - field.abs())[:, 8:-8, 8:-8]
    print(f"{name} scores {-10 * error.square().mean().log10():.1f} dB in amplitude PSNR.")
