"""The paper's optimiser: plain stochastic gradient descent on shuffled batches of 16."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.data.source import Dataset
from coinfer.learning.job import to_images

BATCH = 16

Batch = tuple[Tensor, Tensor]
"""Inputs [batch, ...] and targets [batch]."""
Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]


def cross_entropy(network: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(network(images), targets)


def shuffled_rows(count: int, epochs: int, progress: Callable[[float], None]) -> Iterator[Tensor]:
    """The rows of each batch, epoch after epoch."""
    for epoch in range(epochs):
        batches = list(torch.randperm(count).split(BATCH))
        if len(batches) > 1 and len(batches[-1]) == 1:
            # Batch norm cannot train on a single image.
            batches[-2:] = [torch.cat(batches[-2:])]
        for step, rows in enumerate(batches, 1):
            yield rows
            progress((epoch + step / len(batches)) / epochs)


def image_batches(
    data: Dataset,
    epochs: int,
    device: torch.device,
    progress: Callable[[float], None] = lambda done: None,
) -> Iterator[Batch]:
    """Pixels stay bytes until their batch is due."""
    pixels = torch.as_tensor(data.pixels, device=device)
    targets = torch.as_tensor(data.targets, device=device)
    for rows in shuffled_rows(len(data), epochs, progress):
        rows = (rows if len(rows) > 1 else rows.repeat(2)).to(device)
        yield to_images(pixels.index_select(0, rows)), targets.index_select(0, rows)


def descend(
    network: nn.Module, batches: Iterable[Batch], rate: float, loss: Loss = cross_entropy
) -> None:
    """One step for each batch. `torch.optim.SGD` does the same, with more overhead a step."""
    network.train()
    parameters: list[Tensor] = list(network.parameters())
    for inputs, targets in batches:
        gradients = torch.autograd.grad(loss(network, inputs, targets), parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-rate)
