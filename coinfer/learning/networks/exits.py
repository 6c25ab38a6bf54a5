"""The three networks of the early-exit paper, each with and without its early exits.

The paper places the exits but gives no widths, so these are sized for images of 32 pixels.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from coinfer.learning.networks.lenet import centre


class Branchy(nn.Module):
    """A trunk cut into `bodies`, with one of `heads` after each. The last head is the usual one."""

    def __init__(self, bodies: Sequence[nn.Module], heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.bodies = nn.ModuleList(bodies)
        self.heads = nn.ModuleList(heads)

    def forward(self, images: Tensor) -> Tensor:
        """Logits [exits, images, classes]."""
        logits = []
        for body, head in zip(self.bodies, self.heads, strict=True):
            images = body(images)
            logits.append(head(images))
        return torch.stack(logits)


class _Centre(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return centre(images)


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.branch = nn.Sequential(
            _normed(inputs, outputs, 3, stride), nn.ReLU(), _normed(outputs, outputs, 3, 1)
        )
        self.shortcut = nn.Identity() if stride == 1 else _normed(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu(self.branch(features) + self.shortcut(features))


def _normed(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def _conv(inputs: int, outputs: int, stride: int = 1, pool: bool = False) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
    # With torch's own start, five layers without batch norm sit idle for hundreds of steps.
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    pooling = nn.MaxPool2d(2, ceil_mode=True) if pool else nn.Identity()
    return nn.Sequential(convolution, pooling, nn.ReLU())


def _linear(channels: int, side: int, grid: int, *widths: int) -> nn.Module:
    """Linear layers on features averaged down to `grid` a side, so large inputs add no weights."""
    window = math.ceil(side / grid)
    layers: list[nn.Module] = [nn.AvgPool2d(window)] if window > 1 else []
    layers.append(nn.Flatten())
    for inputs, outputs in zip([channels * (side // window) ** 2, *widths], widths, strict=False):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _conv_exit(channels: int, side: int, outputs: int) -> nn.Module:
    return nn.Sequential(_conv(channels, 32), _linear(32, side, 4, outputs))


def _cnn(outputs: int, size: int) -> Branchy:
    # Strides, as max pooling would take two thirds of the training time on a processor.
    convolutions = [nn.Conv2d(3, 24, 4, 2, 1), nn.ReLU(), nn.Conv2d(24, 32, 4, 2, 1), nn.ReLU()]
    side = size // 4
    return Branchy(
        [nn.Sequential(_Centre(), *convolutions), _linear(32, side, 8, 128, 64)],
        [_linear(32, side, 8, outputs), nn.Sequential(nn.ReLU(), nn.Linear(64, outputs))],
    )


def _alexnet(outputs: int, size: int) -> Branchy:
    first, second, third = (math.ceil(size / scale) for scale in (4, 8, 16))
    return Branchy(
        [
            nn.Sequential(_Centre(), _conv(3, 64, stride=2, pool=True)),
            _conv(64, 192, pool=True),
            nn.Sequential(_conv(192, 384), _conv(384, 256), _conv(256, 256, pool=True)),
        ],
        [
            _conv_exit(64, first, outputs),
            _conv_exit(192, second, outputs),
            _linear(256, third, 2, 512, 512, outputs),
        ],
    )


def _resnet18(outputs: int, size: int) -> Branchy:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    blocks = [_Residual(widths[block], widths[block + 1]) for block in range(8)]
    stem = [_Centre(), _normed(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), nn.ReLU()]
    return Branchy(
        [nn.Sequential(*stem, *blocks[:4]), nn.Sequential(*blocks[4:])],
        [
            _conv_exit(128, math.ceil(size / 8), outputs),
            _linear(512, math.ceil(size / 32), 1, outputs),
        ],
    )


BRANCHY: dict[str, Callable[[int, int], Branchy]] = {
    "cnn": _cnn,
    "alexnet": _alexnet,
    "resnet18": _resnet18,
}
"""Each takes the number of classes and the input size."""


def cnn(outputs: int, input_size: int) -> nn.Module:
    network = _cnn(outputs, input_size)
    return nn.Sequential(*network.bodies, network.heads[-1])


def alexnet(outputs: int, input_size: int) -> nn.Module:
    network = _alexnet(outputs, input_size)
    return nn.Sequential(*network.bodies, network.heads[-1])
