"""The tokens of a vision transformer's middle blocks, which know texture and its flaws."""

import torch
from torch import Tensor, nn

from coinfer.learning.networks.depths import norms_after, tapped

_DEPTHS = (6 / 12, 10 / 12)
"""The shares of the blocks after which tokens are taken."""


class PatchTokens(nn.Module):
    """Its export ends with the last block that it needs."""

    def __init__(self, network: nn.Module, norms: list[nn.LayerNorm]) -> None:
        super().__init__()
        self.network, self._norms = network, norms

    def forward(self, images: Tensor) -> Tensor:
        """[images, tokens, channels], with the depths side by side."""
        return torch.cat(tapped(self.network, self._norms, images)[1], 2)


def patch_tokens(network: nn.Module, samples: Tensor) -> nn.Module:
    """`PatchTokens` of a network whose blocks all work on the same tokens, and else the network."""
    norms = norms_after(network, _DEPTHS, samples)
    return PatchTokens(network, norms) if norms else network
