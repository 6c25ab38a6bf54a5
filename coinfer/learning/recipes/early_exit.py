"""A network with early exits: all exits train together, and a sure image leaves at the first."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import SGD, Optimizer

from coinfer.core.arrays import Integers
from coinfer.datasets.source import Dataset
from coinfer.errors import InvalidInput
from coinfer.learning.classifier import Classifier, one_class_warnings, to_images
from coinfer.learning.job import Job, Trained
from coinfer.learning.muon import fast_precision
from coinfer.learning.networks.exits import BRANCHY, Branchy
from coinfer.learning.recipes.settings import EarlyExitSettings

BATCH = 64
RATE = 0.01
_EPOCHS = 20
_LEAST_STEPS = 300


def joint_loss(
    logits: Tensor, targets: Tensor, exit_weight: float, reduction: str = "mean"
) -> Tensor:
    """`logits: [exits, images, classes]`. The early exits share λ, and the last has 1 − λ."""
    losses = torch.stack(
        [functional.cross_entropy(x, targets, reduction=reduction) for x in logits]
    )
    if len(losses) == 1:
        return losses[0]
    return exit_weight * losses[:-1].mean(0) + (1 - exit_weight) * losses[-1]


def optimiser_for(network: nn.Module) -> Optimizer:
    return SGD(network.parameters(), RATE, momentum=0.9, fused=True)


def low_precision(device: torch.device) -> torch.autocast:
    native = fast_precision(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def train_epoch(
    network: nn.Module, optimiser: Optimizer, data: Dataset, exit_weight: float
) -> None:
    device = next(network.parameters()).device
    pixels, targets = torch.as_tensor(data.pixels), torch.as_tensor(data.targets)
    order = torch.randperm(len(data))
    # The last batch is filled from the first: batch norm fails on one image, and is noisy on few.
    size = max(2, min(BATCH, len(data)))
    batches = torch.cat([order, order[: -len(order) % size]]).split(size)
    network.train()
    for rows in batches:
        with low_precision(device):
            logits = network(to_images(pixels.index_select(0, rows).to(device)))
        optimiser.zero_grad()
        joint_loss(logits.float(), targets[rows].to(device), exit_weight).backward()
        optimiser.step()


class _Stage(nn.Module):
    """One body and its exit, as a graph of their own, so that later ones need not run."""

    def __init__(self, body: nn.Module, head: Classifier, last: bool) -> None:
        super().__init__()
        self.body = body
        self.head = head
        self.last = last

    def forward(self, values: Tensor) -> dict[str, Tensor]:
        features = self.body(values)
        outputs: dict[str, Tensor] = self.head(features)
        return outputs if self.last else outputs | {"features": features}


def stages_of(network: Branchy, counts: Integers) -> list[nn.Module]:
    return [
        _Stage(body, Classifier(head, counts), last=head is network.heads[-1])
        for body, head in zip(network.bodies, network.heads, strict=True)
    ]


def train(job: Job[EarlyExitSettings]) -> Trained:
    settings, counts = job.settings, job.train.counts
    if settings.network_name not in BRANCHY:
        raise InvalidInput(
            f"the network {settings.network_name!r} has no early exits; "
            f"choose one of: {', '.join(BRANCHY)}"
        )
    network = BRANCHY[settings.network_name](len(counts), settings.size)
    declares = {"exit_threshold": settings.exit_threshold}
    if settings.private:
        from coinfer.learning import dp_sgd

        losses = partial(joint_loss, exit_weight=settings.exit_weight, reduction="none")
        schedule = dp_sgd.schedule_for(job)
        dp_sgd.fit(network.to(job.device), losses, job, schedule)
        return schedule.trained(stages_of(network, schedule.counts), **declares)
    network.to(job.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = optimiser_for(network)
    epochs = job.epochs(_EPOCHS, BATCH, _LEAST_STEPS)
    for epoch in range(epochs):
        train_epoch(network, optimiser, job.train, settings.exit_weight)
        job.progress((epoch + 1) / epochs)
    return Trained(stages_of(network, counts), one_class_warnings(counts), declares=declares)
