"""Features from three depths of a vision transformer, in one pass.

Its last block knows objects. Middle ones know texture, by which cells, skin and surfaces differ.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_BLOCKS = 6
_MOST_WIDTH = 3072
_LEAD_WEIGHT = 2.5
"""Of the last class token. Under noise only the largest differences between images survive."""
_DECIMALS = 3
"""Of the centres, so that machines which round differently mostly agree."""


class Depths(nn.Module):
    """The class token and the deviation of the patch tokens, after each third of the blocks."""

    centres: Tensor

    def __init__(self, network: nn.Module, norms: list[nn.LayerNorm], samples: Tensor) -> None:
        """`network` gives the last tokens, and `norms` are those that follow the earlier depths.

        What all images share is removed, as far as `samples: [images, 3, size, size]` show it.
        """
        super().__init__()
        self.network, self._norms = network, norms
        centres = torch.cat([self._parts(image[None]) for image in samples]).mean(0)
        centres[0] = 0
        self.register_buffer("centres", centres.round(decimals=_DECIMALS))

    def forward(self, images: Tensor) -> Tensor:
        weights = torch.ones(len(self.centres), 1)
        weights[0] = _LEAD_WEIGHT
        return (functional.normalize(self._parts(images) - self.centres, dim=2) * weights).flatten(
            1
        )

    def _parts(self, images: Tensor) -> Tensor:
        """[images, parts, channels], each of mean 0 and length 1. The most useful come first."""
        last, (early, middle) = tapped(self.network, self._norms, images)
        # Without a class token, the tokens make a square.
        first = 0 if math.isqrt(count := int(last.shape[1])) ** 2 == count else 1

        def summary(tokens: Tensor) -> Tensor:
            return tokens[:, 0] if first else tokens.mean(1)

        deviations = (tokens[:, first:].std(1, correction=0) for tokens in (last, middle, early))
        every = [summary(last), *deviations, summary(middle), summary(early)]
        parts = torch.stack(every[: _MOST_WIDTH // int(last.shape[2])], 1)
        return functional.normalize(parts - parts.mean(2, keepdim=True), dim=2)


def deepened(network: nn.Module, samples: Tensor) -> nn.Module:
    """`Depths` of a network whose blocks all work on the same tokens, and else the network."""
    norms = norms_after(network, (1 / 3, 2 / 3), samples)
    if not norms or 2 * norms[0].normalized_shape[0] > _MOST_WIDTH:
        return network
    return Depths(network, norms, samples)


def norms_after(network: nn.Module, shares: Sequence[float], samples: Tensor) -> list[nn.LayerNorm]:
    """The norm that follows each share of the blocks, or none if their tokens differ in shape."""
    lists = (each for each in network.modules() if isinstance(each, nn.ModuleList | nn.Sequential))
    blocks = list(max(lists, key=len, default=()))
    if len(blocks) < _LEAST_BLOCKS:
        return []
    later = (blocks[int(len(blocks) * share)].modules() for share in shares)
    norms = [n for own in later for n in [m for m in own if isinstance(m, nn.LayerNorm)][:1]]
    last, earlier = tapped(network, norms, samples[:1])
    is_alike = [tokens.shape for tokens in earlier] == [last.shape] * len(shares)
    return norms if last.ndim == 3 and is_alike else []


def tapped(
    network: nn.Module, norms: list[nn.LayerNorm], images: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The network's output, and twice what each norm gives on the way."""
    taps = []

    def tap(norm: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        # Weights of its own leave the norm free to be rescaled for eight bits.
        weight, bias = (None if each is None else 2 * each for each in (norm.weight, norm.bias))
        if inputs[0].ndim == 3:
            shape = norm.normalized_shape
            taps.append(functional.layer_norm(inputs[0], shape, weight, bias, norm.eps))

    hooks = [norm.register_forward_hook(tap) for norm in norms]
    try:
        return network(images), taps
    finally:
        for hook in hooks:
            hook.remove()
