"""torchvision's networks, from random weights."""

from torch import Tensor, nn
from torchvision import models

from coinfer.learning.networks.lenet import centre

# Both networks were made for 224 pixels, and shrink an image 32-fold.
_SMALL_INPUT = 64


class _Centred(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(centre(images))
        return logits


def resnet18(outputs: int, input_size: int) -> nn.Module:
    network = models.resnet18(num_classes=outputs)
    if input_size <= _SMALL_INPUT:
        network.conv1 = nn.Conv2d(3, 64, 3, stride=2, padding=1, bias=False)
        network.maxpool = nn.Identity()
    return _Centred(network)


def mobilenet(outputs: int, input_size: int) -> nn.Module:
    """MobileNetV2."""
    network = models.mobilenet_v2(num_classes=outputs)
    if input_size <= _SMALL_INPUT:
        network.features[0][0].stride = (1, 1)
    return _Centred(network)
