"""FedAvg of a linear head on frozen features, with momentum at the server."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import log_softmax

from coinfer.core.arrays import Floats, Integers
from coinfer.datasets.source import Dataset
from coinfer_lab.heads import features_of

_ROUNDS = 100
_RATES, _LOCAL_STEPS = (1.0, 4.0, 16.0, 64.0), (1, 5)
_MOMENTUM = 0.9
_CONSTANT = 0.3


@dataclass(frozen=True)
class LinearHead:
    weights: Floats
    """[width, labels]"""
    bias: Floats

    def guesses(self, images: Dataset) -> Integers:
        return np.asarray((features_of(images) @ self.weights + self.bias).argmax(1))

    def loss(self, images: Dataset) -> float:
        logs = log_softmax(features_of(images) @ self.weights + self.bias, 1)
        return -float(logs[np.arange(len(images)), images.targets].mean())

    def training_bytes(self, sites: int) -> int:
        return 2 * _ROUNDS * sites * (self.weights.nbytes + self.bias.nbytes)


def best_tuning(sites: Sequence[Dataset], judge: Dataset) -> tuple[float, int]:
    """The rate and the number of local steps that score best on `judge`."""

    def accuracy(tuning: tuple[float, int]) -> float:
        return float(np.mean(averaged_head(sites, *tuning).guesses(judge) == judge.targets))

    return max(product(_RATES, _LOCAL_STEPS), key=accuracy)


def averaged_head(sites: Sequence[Dataset], rate: float, steps: int) -> LinearHead:
    """It is trained on the features less the sites' common mean."""
    mean = np.concatenate([features_of(site) for site in sites]).mean(0)
    spread = np.concatenate([features_of(site) - mean for site in sites]).var(0).sum() ** 0.5

    def inputs(images: Dataset) -> Floats:
        centred = (features_of(images) - mean) / spread
        return np.hstack([centred, np.full((len(images), 1), _CONSTANT, np.float32)])

    labels, total = len(sites[0].labels), sum(map(len, sites))
    data = [(inputs(site), np.eye(labels, dtype=np.float32)[site.targets]) for site in sites]
    weights = np.zeros((len(mean) + 1, labels), np.float32)
    velocity = np.zeros_like(weights)
    for _ in range(_ROUNDS):
        velocity *= _MOMENTUM
        for features, truths in data:
            own = weights.copy()
            for _ in range(steps):
                logits = features @ own
                odds = np.exp(logits - logits.max(1, keepdims=True))
                own -= rate / len(truths) * (features.T @ (odds / odds.sum(1)[:, None] - truths))
            velocity += (own - weights) * (len(truths) / total)
        weights += velocity
    slopes = weights[:-1] / spread
    return LinearHead(slopes, _CONSTANT * weights[-1] - mean @ slopes)
