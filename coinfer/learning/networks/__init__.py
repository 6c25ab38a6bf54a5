"""The table of networks. Each maps [images, 3, size, size] in [0, 1] to logits."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import nn

# Each `module:name` is imported only to train, so that reading this table needs no torch.
NETWORKS = {
    "lenet": "lenet:LeNet",
    "convnet": "convnet:ConvNet",
    "resnet18": "vision:resnet18",
    "mobilenet": "vision:mobilenet",
    "cnn": "exits:cnn",
    "alexnet": "exits:alexnet",
}
WITHOUT_BATCH_NORM = ("lenet", "cnn", "alexnet")


def build_network(name: str, outputs: int, input_size: int) -> "nn.Module":
    """A new network with random weights and its own input normalisation."""
    network: nn.Module = pkgutil.resolve_name(f"{__name__}.{NETWORKS[name]}")(outputs, input_size)
    return network
