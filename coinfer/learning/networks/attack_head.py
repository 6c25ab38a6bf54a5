"""The paper's attack model: from a client's probabilities, whether the image is one of its own."""

import math

import numpy as np
from torch import nn

from coinfer.core.arrays import Floats
from coinfer.learning.sgd import BATCH

RATE = 0.01
_HIDDEN = 32
_EPOCHS = 30
# About what 30 epochs come to on the paper's clients.
_LEAST_STEPS = 10_000


def build_head(labels: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(labels, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, 1), nn.Sigmoid())


def fit_head(own: Floats, strange: Floats, seed: int) -> nn.Sequential:
    """Tell `own: [images, labels]` probabilities from `strange: [other images, labels]`."""
    head = build_head(own.shape[1])
    inputs = np.concatenate([own, strange])
    targets = (np.arange(len(inputs)) < len(own)).astype(np.float32)
    random = np.random.default_rng(seed)
    for _ in range(max(_EPOCHS, math.ceil(_LEAST_STEPS / math.ceil(len(inputs) / BATCH)))):
        order = random.permutation(len(inputs))
        run_epoch(head, inputs[order], targets[order])
    return head


def run_epoch(head: nn.Sequential, inputs: Floats, targets: Floats) -> None:
    """SGD on binary cross-entropy, for `inputs: [images, labels]` and `targets: [images]`.

    The steps are so small that torch's overhead would be most of the recipe's time. These arrays
    are views of the head's weights.
    """
    hidden, hidden_bias, output, output_bias = (p.detach().numpy() for p in head.parameters())
    for start in range(0, len(inputs), BATCH):
        batch = inputs[start : start + BATCH]
        units = np.maximum(batch @ hidden.T + hidden_bias, 0)
        sigmoid = 0.5 + 0.5 * np.tanh(0.5 * (units @ output.T + output_bias))
        errors = (sigmoid - targets[start : start + BATCH, None]) * (RATE / len(batch))
        unit_errors = errors * output * (units > 0)
        output -= errors.T @ units
        output_bias -= errors.sum()
        hidden -= unit_errors.T @ batch
        hidden_bias -= unit_errors.sum(0)
