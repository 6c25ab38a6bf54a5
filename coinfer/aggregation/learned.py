"""The paper's trained rule: an MLP on all clients' probabilities side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.aggregation.votes import Combined, Voter, Votes
from coinfer.core.arrays import Floats, Integers
from coinfer.errors import Unavailable

_HIDDEN = 120
_RATE = 5e-5
_DECAY = 0.999
_BATCH = 16
_EPOCHS = 20
# What 20 epochs come to on the paper's 10,000 images. Far fewer leave the MLP untrained.
_LEAST_STEPS = 12_500


@dataclass(frozen=True)
class Learned:
    voters: tuple[Voter, ...]
    """The clients and models that it holds for, in the order of its inputs."""
    labels: tuple[str, ...]
    hidden: Floats
    """[clients × classes + 1, hidden]; the last row is the bias."""
    output: Floats
    """[hidden + 1, classes]; the last row is the bias."""

    def staleness(self, voters: Sequence[Voter]) -> str | None:
        """Why it cannot answer from these clients, or None if it can."""
        fitted = {voter.name: voter for voter in self.voters}
        present = {voter.name: voter for voter in voters}
        if fitted == present:
            return None
        changes = [f"{name} is missing" for name in fitted if name not in present]
        changes += [f"{name} is new" for name in present if name not in fitted]
        changes += [
            f"{n} has another model" for n in fitted if present.get(n, fitted[n]) != fitted[n]
        ]
        return f"the rule 'learned' is stale: {', '.join(changes[:3])}; run `coinfer fit` again"

    def fits(self, votes: Votes) -> bool:
        return len(votes.labels) == len(self.labels) and not self.staleness(votes.voters)

    def __call__(self, votes: Votes) -> Combined:
        if not self.fits(votes):
            reason = (
                "the rule 'learned' is stale: the classes have changed; run `coinfer fit` again"
            )
            raise Unavailable(self.staleness(votes.voters) or reason)
        rows = {voter.name: row for row, voter in enumerate(votes.voters)}
        inputs = _side_by_side(votes.probabilities[[rows[voter.name] for voter in self.voters]])
        _, probabilities = _forward(inputs, self.hidden, self.output)
        return Combined("learned", probabilities, np.full(votes.confidence.shape, 1 / len(rows)))


def _side_by_side(probabilities: Floats) -> Floats:
    return probabilities.transpose(1, 0, 2).reshape(probabilities.shape[1], -1)


def _forward(inputs: Floats, hidden: Floats, output: Floats) -> tuple[Floats, Floats]:
    activations = np.maximum(inputs @ hidden[:-1] + hidden[-1], 0)
    logits = activations @ output[:-1] + output[-1]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return activations, odds / odds.sum(1, keepdims=True)


def fit(votes: Votes, targets: Integers, seed: int = 0) -> Learned:
    """Fit with Adam on `targets: [images]`, which are positions in `votes.labels`."""
    inputs = _side_by_side(votes.probabilities)
    random = np.random.default_rng(seed)
    layers = [
        (random.uniform(-1, 1, (rows + 1, columns)) / math.sqrt(rows)).astype(np.float32)
        for rows, columns in [(inputs.shape[1], _HIDDEN), (_HIDDEN, len(votes.labels))]
    ]
    means = [np.zeros_like(layer) for layer in layers]
    squares = [np.zeros_like(layer) for layer in layers]
    steps_per_epoch = math.ceil(len(inputs) / _BATCH)
    epochs = max(_EPOCHS, math.ceil(_LEAST_STEPS / steps_per_epoch))
    step = 0
    for epoch in range(epochs):
        rate = _RATE * _DECAY ** (epoch * _EPOCHS // epochs)
        for rows in np.array_split(random.permutation(len(inputs)), steps_per_epoch):
            step += 1
            gradients = _gradients(inputs[rows], targets[rows], *layers)
            scale = rate * math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
            for layer, mean, square, gradient in zip(
                layers, means, squares, gradients, strict=True
            ):
                # The tiny terms keep idle weights' moments out of the slow subnormal range.
                mean += 0.1 * (gradient + 1e-20 - mean)
                square += 0.001 * (gradient * gradient + 1e-20 - square)
                layer -= scale * mean / (np.sqrt(square) + 1e-8)
    return Learned(votes.voters, votes.labels, *layers)


def _gradients(inputs: Floats, targets: Integers, hidden: Floats, output: Floats) -> list[Floats]:
    """Of the mean cross-entropy, for each layer."""
    activations, errors = _forward(inputs, hidden, output)
    errors[np.arange(len(targets)), targets] -= 1
    errors /= len(targets)
    hidden_errors = errors @ output[:-1].T * (activations > 0)
    return [
        np.vstack([inputs.T @ hidden_errors, hidden_errors.sum(0)]),
        np.vstack([activations.T @ errors, errors.sum(0)]),
    ]
