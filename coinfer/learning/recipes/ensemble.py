"""Several networks, each trained as `plain` is, whose probabilities are averaged."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from coinfer.core.arrays import Integers
from coinfer.learning.classifier import entropy_confidence, one_class_warnings
from coinfer.learning.ensembles import Schedule, fit_fused, fit_torchensemble
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks.fused import FusedLeNets
from coinfer.learning.networks.lenet import LeNet
from coinfer.learning.recipes import plain
from coinfer.learning.recipes.settings import EnsembleSettings


class _SideBySide(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([estimator(images) for estimator in self], 2)


class Voting(nn.Module):
    """Soft voting, as torchensemble's `VotingClassifier` answers."""

    def __init__(self, estimators: Sequence[nn.Module], counts: Integers) -> None:
        super().__init__()
        together = FusedLeNets if isinstance(estimators[0], LeNet) else _SideBySide
        self.estimators = together(estimators)
        self.counts = counts

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        probabilities = self.estimators(images).softmax(1).mean(2)
        confidence = entropy_confidence(probabilities, self.counts)
        return {"probabilities": probabilities, "confidence": confidence}


def schedule_for(job: Job[EnsembleSettings], adversarial: bool = False) -> Schedule:
    def order(epoch: int, estimator: int) -> Tensor:
        random = np.random.default_rng([job.seed, epoch, estimator])
        return torch.as_tensor(random.permutation(len(job.train)))

    epochs = plain.epochs(job)
    return Schedule(job.train, epochs, plain.RATE, order, job.device, adversarial, job.progress)


def train(job: Job[EnsembleSettings], adversarial: bool = False) -> Trained:
    estimators = [plain.untrained(job).network for _ in range(job.settings.members)]
    fused = job.settings.engine == "fused" and isinstance(estimators[0], LeNet)
    (fit_fused if fused else fit_torchensemble)(estimators, schedule_for(job, adversarial))
    counts = job.train.counts
    return Trained([Voting(estimators, counts)], warnings=one_class_warnings(counts))


def train_adversarial(job: Job[EnsembleSettings]) -> Trained:
    """Each estimator also learns from its own batch, nudged by the sign of its gradient."""
    return train(job, adversarial=True)
