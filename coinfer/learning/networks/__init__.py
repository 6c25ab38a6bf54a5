"""The table of networks. Each maps [images, 3, size, size] in [0, 1] to logits."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

_HERE = "coinfer.learning.networks"

# Imported only to train, so that reading this table needs no torch.
NETWORKS = {
    "lenet": f"{_HERE}.lenet:build",
    "convnet": f"{_HERE}.convnet:build",
    "resnet18": f"{_HERE}.vision:resnet18",
    "mobilenet": f"{_HERE}.vision:mobilenet",
    "cnn": f"{_HERE}.exits:cnn",
    "alexnet": f"{_HERE}.exits:alexnet",
}
WITHOUT_BATCH_NORM = ("lenet", "cnn", "alexnet")


def build_network(name: str, outputs: int, input_size: int) -> "nn.Module":
    """A new network with random weights and its own input normalisation."""
    network: nn.Module = pkgutil.resolve_name(NETWORKS[name])(outputs, input_size)
    return network
