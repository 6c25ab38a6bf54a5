"""The default recipe: recognise the class, and by how many quarter turns the image was rotated.

A client can tell which way is up only for things that it knows, so it learns to say "not mine"
without ever seeing another class.
"""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from coinfer.core.answers import EVIDENCE_FLOOR
from coinfer.core.arrays import Integers
from coinfer.learning import fitting
from coinfer.learning.augmentation import TURNS, augmented_batches
from coinfer.learning.classifier import Classifier, one_class_warnings
from coinfer.learning.export import export
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks import build_network
from coinfer.learning.recipes.settings import TurnsSettings

_EPOCHS = {"standard": 40, "high": 100}
_LEAST_STEPS = {"standard": 300, "high": 1000}
_LEAST_BATCH = 32


class AllLabels(nn.Module):
    """Scores for the classes that a client holds, spread over its whole label list."""

    columns: Tensor

    def __init__(self, counts: Integers) -> None:
        super().__init__()
        columns = np.where(counts > 0, np.cumsum(counts > 0), 0)
        self.register_buffer("columns", torch.as_tensor(columns), persistent=False)

    def forward(self, scores: Tensor) -> Tensor:
        """`scores: [images, held classes]` to [images, labels], with −∞ for the others."""
        padded = torch.cat([torch.full_like(scores[:, :1], -math.inf), scores], 1)
        return padded.index_select(1, self.columns)


class Turns(nn.Module):
    def __init__(self, network: nn.Module, counts: Integers, flips: bool) -> None:
        super().__init__()
        self.network = network
        self.flips = flips
        self.classes = int(np.count_nonzero(counts))
        self.all_labels = AllLabels(counts)

    def views(self, images: Tensor) -> Tensor:
        """[4 × images, 3, size, size]: every image by no turn, then by one, two and three."""
        # Mirroring the odd turns adds variety at no cost.
        odd = (images.flip(3) if self.flips else images).transpose(2, 3)
        return torch.cat([images, odd.flip(2), images.flip(2, 3), odd.flip(3)])

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        pairs = self.network(self.views(images)).log_softmax(1).view(TURNS, -1, self.classes, TURNS)
        evidence = self.all_labels(torch.stack([pairs[t, :, :, t] for t in range(TURNS)]).mean(0))
        return {
            "probabilities": evidence.softmax(1),
            "confidence": evidence.exp().sum(1),
            "evidence": evidence.clamp_min(EVIDENCE_FLOOR),
        }


def batch_and_steps(images: int, settings: TurnsSettings) -> tuple[int, int]:
    # A few hundred images learn more from many small steps than from a few large ones.
    batch = int(np.clip(images // 64 * TURNS, _LEAST_BATCH, fitting.BATCH))
    steps = math.ceil((settings.epochs or _EPOCHS[settings.quality]) * images / batch)
    return batch, steps if settings.epochs else max(steps, _LEAST_STEPS[settings.quality])


def fit(job: Job[TurnsSettings]) -> nn.Module:
    """A network with outputs only for the classes that the client holds."""
    settings = job.settings
    held, targets = np.unique(job.train.targets, return_inverse=True)
    outputs = len(held) * (TURNS if settings.turns else 1)
    network = build_network(settings.network_name, outputs, settings.size)
    batch, steps = batch_and_steps(len(job.train), settings)
    data = replace(job.train, targets=targets)
    flips = bool(settings.flips)
    batches = augmented_batches(data, batch, job.device, flips=flips, turns=settings.turns)
    fitting.fit(network, batches, fitting.schedule(steps), job.device, job.progress)
    return network


def train(job: Job[TurnsSettings]) -> Trained:
    network, counts = fit(job), job.train.counts
    stage: nn.Module
    warnings: tuple[str, ...]
    if job.settings.turns:
        stage, warnings = Turns(network, counts, bool(job.settings.flips)), ()
    else:
        # Without turns nothing says "not mine", so the model gives no evidence.
        stage = Classifier(nn.Sequential(network, AllLabels(counts)), counts)
        warnings = one_class_warnings(counts)
    write = partial(_export_int8, stage, job) if job.settings.int8 else None
    return Trained([stage], warnings, write)


def _export_int8(stage: nn.Module, job: Job[TurnsSettings], folder: Path) -> tuple[str, ...]:
    from coinfer.learning.int8 import quantise

    graphs = export([stage], job.settings.size, folder)
    quantise(folder / graphs[0], job.train.pixels)
    return graphs
