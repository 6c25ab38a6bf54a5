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


class _SideBySide(nn.ModuleList):
    def forward(self, images: Tensor) -> Tensor:
        return torch.stack([member(images) for member in self], 2)


class Voting(nn.Module):
    """Soft voting, as torchensemble's `VotingClassifier` answers."""

    def __init__(self, members: Sequence[nn.Module], counts: Integers) -> None:
        super().__init__()
        self.members = (FusedLeNets if isinstance(members[0], LeNet) else _SideBySide)(members)
        self.counts = counts

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        probabilities = self.members(images).softmax(1).mean(2)
        confidence = entropy_confidence(probabilities, self.counts)
        return {"probabilities": probabilities, "confidence": confidence}


def schedule_for(job: Job, adversarial: bool = False) -> Schedule:
    def order(epoch: int, member: int) -> Tensor:
        random = np.random.default_rng([job.seed, epoch, member])
        return torch.as_tensor(random.permutation(len(job.train)))

    epochs = plain.epochs(job)
    return Schedule(job.train, epochs, plain.RATE, order, job.device, adversarial, job.progress)


def train(job: Job, adversarial: bool = False) -> Trained:
    members = [plain.untrained(job).network for _ in range(job.settings.members)]
    fused = job.settings.engine == "fused" and isinstance(members[0], LeNet)
    (fit_fused if fused else fit_torchensemble)(members, schedule_for(job, adversarial))
    counts = job.train.counts
    return Trained([Voting(members, counts)], warnings=one_class_warnings(counts))


def train_adversarial(job: Job) -> Trained:
    """Each member also learns from its own batch, nudged by the sign of its gradient."""
    return train(job, adversarial=True)
