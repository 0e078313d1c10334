"""The ShuffleResnet paper's network, and the two that it is compared with.

The paper gives no widths or depths. Each network takes (N, 2, H, W) Re and Im, and gives those of its phase's phasor.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from holoserve.models.networks.network import Network

WIDTH, BLOCKS = 32, 3


def _layer(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


def _pair(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(_layer(inputs, outputs), _layer(outputs, outputs))


def _phasor(phase: Tensor) -> Tensor:
    phase = functional.hardtanh(phase, -math.pi, math.pi)
    return torch.cat([phase.cos(), phase.sin()], 1)


class PaperResnet(Network):
    def __init__(self, shuffle: int = 2) -> None:
        super().__init__(multiple=shuffle, reach_px=shuffle * (2 * BLOCKS + 2))
        self.head = nn.Conv2d(2 * shuffle**2, WIDTH, 3, padding=1)
        self.blocks = nn.ModuleList(_pair(WIDTH, WIDTH) for _ in range(BLOCKS))
        self.tail = nn.Conv2d(WIDTH, shuffle**2, 3, padding=1)

    def forward(self, field: Tensor) -> Tensor:
        features = self.head(functional.pixel_unshuffle(field, self.multiple))
        for block in self.blocks:
            features = features + block(features)
        return _phasor(functional.pixel_shuffle(self.tail(features), self.multiple))


class UNet(Network):
    """Three scales, with about as many weights as PaperResnet."""

    def __init__(self) -> None:
        super().__init__(multiple=4, reach_px=28)
        self.down = nn.ModuleList([_pair(2, 12), _pair(12, 24), _pair(24, 48)])
        self.widen = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in (24, 12))
        self.up = nn.ModuleList(_pair(2 * width, width) for width in (24, 12))
        self.tail = nn.Conv2d(12, 1, 1)

    def forward(self, field: Tensor) -> Tensor:
        scales: list[Tensor] = []
        for down in self.down:
            scales.append(down(functional.max_pool2d(scales[-1], 2) if scales else field))
        features = scales.pop()
        for widen, up in zip(self.widen, self.up, strict=True):
            features = up(torch.cat([widen(features), scales.pop()], 1))
        return _phasor(self.tail(features))
