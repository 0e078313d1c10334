"""Putting a shipped model's weights back into the network that it was exported from."""

import torch
from torch import nn

from holoserve.models.networks.network import RADIUS, Quadrant, ShuffleResnet
from holoserve.models.networks.onnx_model import choose_model, shipped_panel_model
from holoserve.models.networks.panel_network import PanelNetwork, stage_weights

WIDEST_SHIPPED_IRIS = 1.0


def _load_filter(convolution: nn.Module, quadrant: Quadrant) -> None:
    """The tied taps are the quadrant's lower triangle, row by row."""
    tying = convolution.get_submodule("parametrizations.weight.0")
    taps = torch.tensor(quadrant)[tuple(torch.tril_indices(RADIUS + 1, RADIUS + 1))]
    convolution.weight = taps[tying.get_buffer("index")]


@torch.no_grad()
def load_shipped_weights(network: nn.Module, iris: float) -> None:
    """The network must have as many stages as the shipped one."""
    if isinstance(network, PanelNetwork):
        network.weights.copy_(stage_weights(shipped_panel_model().stages) / 10)
        return
    filters = choose_model(min(iris, WIDEST_SHIPPED_IRIS), ()).facts.filters
    assert isinstance(network, ShuffleResnet) and filters
    quadrants = filters.band_limit, filters.blur, *(stage.taps for stage in filters.stages)
    for convolution, quadrant in zip((network.band_limit, network.blur, *network.stages), quadrants, strict=True):
        _load_filter(convolution, quadrant)
    network.momentum.copy_(torch.tensor([stage.momentum for stage in filters.stages[1:]]) / 10)
    network.constants.copy_(torch.tensor([filters.black, filters.dark, filters.slope, filters.floor]).log() / 10)
