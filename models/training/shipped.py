"""Putting a shipped model's weights back into the network that it was exported from."""

import torch
from torch import nn

from holoserve.models.networks.network import ShuffleResnet
from holoserve.models.networks.onnx_model import choose_model, shipped_panel_model
from holoserve.models.networks.panel_network import PanelNetwork, stage_weights

WIDEST_SHIPPED_IRIS = 1.0


@torch.no_grad()
def load_shipped_weights(network: nn.Module, iris: float) -> None:
    """The network must have as many stages as the shipped one."""
    if isinstance(network, PanelNetwork):
        network.weights.copy_(stage_weights(shipped_panel_model().stages) / 10)
        return
    filters = choose_model(min(iris, WIDEST_SHIPPED_IRIS), ()).facts.filters
    assert isinstance(network, ShuffleResnet) and filters
    network.load_filters(filters)
