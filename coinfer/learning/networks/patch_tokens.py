"""The tokens of a vision transformer's middle blocks, which know texture and its flaws."""

from torch import Tensor, nn
from torch.nn import functional

from coinfer.learning.networks.depths import norms_after, tapped

_DEPTHS = (1 / 2, 2 / 3)
"""The shares of the blocks after which tokens are taken."""


class PatchTokens(nn.Module):
    """Its export ends with the last block that it needs."""

    def __init__(self, network: nn.Module, norms: list[nn.LayerNorm]) -> None:
        super().__init__()
        self.network, self._norms = network, norms

    def forward(self, images: Tensor) -> Tensor:
        """[images, tokens, channels]; the sum of the depths' directions.

        They are weighed as the next block's norm weighs them, which mutes channels of noise.
        Its bias is the same for every patch, so it is taken off.
        """
        taps = zip(tapped(self.network, self._norms, images)[1], self._norms, strict=True)
        first, second = (tap if norm.bias is None else tap - 2 * norm.bias for tap, norm in taps)
        return functional.normalize(first, dim=2) + functional.normalize(second, dim=2)


def patch_tokens(network: nn.Module, samples: Tensor) -> nn.Module:
    """`PatchTokens` of a network whose blocks all work on the same tokens, and else the network."""
    norms = norms_after(network, _DEPTHS, samples)
    return PatchTokens(network, norms) if norms else network
