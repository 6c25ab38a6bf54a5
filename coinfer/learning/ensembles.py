"""Three ways to train an ensemble's estimators in place. From the same batches they end alike."""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.datasets.source import Dataset
from coinfer.learning.networks import lenet_step
from coinfer.learning.networks.fused import FusedLeNets
from coinfer.learning.sgd import Batch, descend, image_batches

# A hundredth of the pixels' range, as Lakshminarayanan et al. have it. torchensemble's own
# default, 0.5, would wipe out the picture.
EPSILON = 0.01


@dataclass(frozen=True)
class Schedule:
    data: Dataset
    epochs: int
    rate: float
    order: Callable[[int, int], Tensor]
    """The rows of `data` for an epoch and an estimator."""
    device: torch.device
    adversarial: bool = False
    progress: Callable[[float], None] = lambda done: None

    def batches(self, epoch: int, estimator: int) -> Iterator[Batch]:
        return image_batches(self.data, self.order(epoch, estimator), self.device)


def fit_fused(estimators: Sequence[nn.Module], schedule: Schedule) -> None:
    """Train LeNets, and no other network, in the fastest way that this machine has."""
    if schedule.adversarial or not lenet_step.supports(estimators[0], schedule.data):
        return fit_grouped(estimators, schedule)
    for epoch in range(schedule.epochs):
        for position, estimator in enumerate(estimators):
            order = schedule.order(epoch, position)
            lenet_step.run_epoch(estimator, schedule.data, order, schedule.rate)
        schedule.progress((epoch + 1) / schedule.epochs)


def fit_grouped(estimators: Sequence[nn.Module], schedule: Schedule) -> None:
    """Train LeNets on the first one's batches, which makes their first layers one convolution."""
    network = FusedLeNets(estimators)

    def loss(network: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
        targets = targets[:, None].expand(-1, len(estimators))
        # The sum over estimators, so that each gets the gradient that it would get alone.
        return functional.cross_entropy(network(images), targets) * len(estimators)

    def adversarial_loss(network: nn.Module, images: Tensor, targets: Tensor) -> Tensor:
        copies = images.permute(0, 2, 3, 1).repeat(1, 1, 1, len(estimators)).permute(0, 3, 1, 2)
        clean = loss(network, copies.requires_grad_(), targets)
        (gradient,) = torch.autograd.grad(clean, copies, retain_graph=True)
        perturbed = (copies.detach() + EPSILON * gradient.sign()).clamp(0, 1)
        return clean + loss(network, perturbed, targets)

    chosen = adversarial_loss if schedule.adversarial else loss
    for epoch in range(schedule.epochs):
        descend(network, schedule.batches(epoch, 0), schedule.rate, chosen)
        schedule.progress((epoch + 1) / schedule.epochs)
    network.write_to(estimators)


class _Estimator(nn.Module):
    """torchensemble builds its estimators from a class. This one hands it ours, one by one."""

    def __init__(self, networks: Iterator[nn.Module]) -> None:
        super().__init__()
        self.network = next(networks)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.network(images)
        return logits


class _Loader:
    """torchensemble walks its loader once for each estimator in each epoch."""

    def __init__(self, schedule: Schedule, estimators: int) -> None:
        self.dataset = SimpleNamespace(classes=schedule.data.labels)
        self._schedule = schedule
        self._estimators = estimators
        self._walks = count()

    def __iter__(self) -> Iterator[Batch]:
        walk = next(self._walks)
        for images, targets in self._schedule.batches(*divmod(walk, self._estimators)):
            if self._schedule.adversarial and images.min() == images.max():
                # torchensemble's range check refuses a batch of one flat colour.
                images[0, 0, 0, 0] = abs(images[0, 0, 0, 0] - 1e-6)
            yield images, targets
        self._schedule.progress((walk + 1) / (self._estimators * self._schedule.epochs))


def fit_torchensemble(estimators: Sequence[nn.Module], schedule: Schedule) -> Any:
    """Train any networks through torchensemble's own loop, and return its classifier."""
    from torchensemble import AdversarialTrainingClassifier, VotingClassifier

    kind = AdversarialTrainingClassifier if schedule.adversarial else VotingClassifier
    ensemble = kind(
        estimator=_Estimator,
        estimator_args={"networks": iter(estimators)},
        n_estimators=len(estimators),
        cuda=schedule.device.type == "cuda",
    )
    ensemble.set_optimizer("SGD", lr=schedule.rate)
    options = {"epsilon": EPSILON} if schedule.adversarial else {}
    # It prints its progress, and standard output is kept for results.
    with contextlib.redirect_stdout(io.StringIO()):
        ensemble.fit(
            _Loader(schedule, len(estimators)), schedule.epochs, save_model=False, **options
        )
    return ensemble
