"""From pixels to a network's input, and from its logits to an answer with exp(−entropy)."""

import numpy as np
import torch
from torch import Tensor, nn

from coinfer.core.arrays import Integers, Pixels

# A client with one class has no entropy on any image. It claims only as much as a client that
# cannot tell ten classes apart, so that anyone who recognises the image outvotes it.
ONE_CLASS_CONFIDENCE = 0.1


def to_images(pixels: Pixels | Tensor) -> Tensor:
    """uint8 [images, size, size, 3] to float [images, 3, size, size] in [0, 1], channels last."""
    return torch.as_tensor(pixels).permute(0, 3, 1, 2).float() / 255


def entropy_confidence(probabilities: Tensor, counts: Integers) -> Tensor:
    """`probabilities: [images, labels]` and training `counts: [labels]` to [images]."""
    confidence = (probabilities * probabilities.clamp_min(1e-30).log()).sum(1).exp()
    if np.count_nonzero(counts) == 1:
        return torch.full_like(confidence, ONE_CLASS_CONFIDENCE)
    return confidence


def one_class_warnings(counts: Integers) -> tuple[str, ...]:
    if np.count_nonzero(counts) > 1:
        return ()
    return (
        "with one class this recipe cannot tell other things from its own, so its confidence "
        f"is always {ONE_CLASS_CONFIDENCE}; use --recipe turns",
    )


class Classifier(nn.Module):
    def __init__(self, network: nn.Module, counts: Integers) -> None:
        super().__init__()
        self.network = network
        self.counts = counts

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        probabilities = self.network(images).softmax(1)
        confidence = entropy_confidence(probabilities, self.counts)
        return {"probabilities": probabilities, "confidence": confidence}
