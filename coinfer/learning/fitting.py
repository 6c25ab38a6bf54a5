"""The default recipe's training loop. The lab's tuned FedAvg and pooled ceiling run it too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import torch
from torch import nn
from torch.nn import functional

from coinfer.learning.muon import Muon, fast_precision
from coinfer.learning.sgd import Batch

RATE = 0.05
BATCH = 128
_WARM_UP = 0.05
_COOL_DOWN = 0.8
_SMOOTHING = 0.1


class Optimiser(Protocol):
    def step(self, rate: float) -> None:
        """Apply the gradients, and clear them."""


def schedule(steps: int, peak: float = RATE) -> list[float]:
    """The rate at each step: a short rise, a plateau, and a long straight fall to nothing."""
    return [
        peak * min((step + 1) / steps / _WARM_UP, 1, (1 - step / steps) / _COOL_DOWN)
        for step in range(steps)
    ]


def fit(
    network: nn.Module,
    batches: Iterator[Batch],
    rates: Sequence[float],
    device: torch.device,
    progress: Callable[[float], None] = lambda done: None,
    make_optimiser: Callable[[nn.Module, torch.dtype], Optimiser] = Muon,
) -> None:
    """One step on the cross-entropy for each rate."""
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    precision = fast_precision(device)
    optimiser = make_optimiser(network, precision)
    for step, (rate, (images, targets)) in enumerate(zip(rates, batches, strict=False), 1):
        with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
            logits = network(images)
        functional.cross_entropy(logits.float(), targets, label_smoothing=_SMOOTHING).backward()
        optimiser.step(rate)
        progress(step / len(rates))
