"""The default network: wide and shallow, which learns the most in a fixed time on a processor."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.learning.networks.lenet import centre

_WIDTHS = (64, 96)
# About one over the deviation that each patch filter has on photographs.
_GAINS = (
    (0.3, 1.7, 1.7, 4.0),
    (1.0, 7.0, 7.0, 12.0),
    (2.5, 10.0, 10.0, 13.0),
)


def _whitening_filters() -> Tensor:
    """[24, 3, 2, 2]: brightness and two opponent colours, times the four Haar patterns, ±.

    Neighbouring pixels are so alike that a learnt first layer spends most of a short run finding
    these. They are fixed, so they hold nothing of a client's images and need no gradient.
    """
    colours = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
    haar = functional.normalize(torch.tensor([[1.0, 1], [1, -1]]))
    filters = torch.einsum("kc,iy,jx->kijcyx", colours, haar, haar).reshape(12, 3, 2, 2)
    filters = filters * torch.tensor(_GAINS).view(12, 1, 1, 1)
    return torch.cat([filters, -filters])


def _halving(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    # Pooling comes before the norm, which then has a quarter of the values to visit.
    return nn.Sequential(convolution, nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.ReLU())


class ConvNet(nn.Module):
    whitening: Tensor

    def __init__(self, outputs: int, input_size: int) -> None:
        super().__init__()
        self.register_buffer("whitening", _whitening_filters(), persistent=False)
        widths = [len(self.whitening), *_WIDTHS]
        side = input_size // 8
        while side >= 8:
            widths.append(widths[-1])
            side //= 2
        width = widths[-1]
        self.stages = nn.Sequential(*map(_halving, widths, widths[1:]))
        norm = nn.BatchNorm2d(width)
        nn.init.constant_(norm.weight, 0.3)
        convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.residual = nn.Sequential(convolution, norm, nn.ReLU())
        # The head sees four quadrants, not one mean: where a thing is tells which way is up.
        self.quadrants = nn.AvgPool2d(side - side // 2, side // 2)
        self.head = nn.Linear(4 * width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stages(functional.conv2d(centre(images), self.whitening, stride=2).relu())
        logits: Tensor = self.head(self.quadrants(features + self.residual(features)).flatten(1))
        return logits
