"""Attacks that read one number from each answer. None means that the answer lacks that field."""

import numpy as np

from coinfer.audit.attacks.findings import summed_over_findings
from coinfer.audit.attacks.observed import TINY, Observed, split_true
from coinfer.core.arrays import Floats


@summed_over_findings
def posterior(observed: Observed) -> Floats:
    """The top probability."""
    probabilities = observed.answer.probabilities
    top, rest = split_true(probabilities, probabilities.argmax(1))
    # Ranked by what is left beside it, which keeps its precision where the top rounds to 1.
    return -rest / (top + rest)


@summed_over_findings
def loss(observed: Observed) -> Floats:
    """log p of the true label."""
    true, rest = observed.true_and_rest
    return -np.log1p(rest / true)


@summed_over_findings
def entropy(observed: Observed) -> Floats:
    """Minus the modified entropy of Song and Mittal."""
    true, rest = observed.true_and_rest
    others = observed.answer.probabilities.astype(np.float64)
    others[np.arange(len(others)), observed.targets] = 0
    wrong = (others * np.log(np.maximum(1 - others, TINY))).sum(1)
    scores: Floats = rest / (true + rest) * loss(observed) + wrong
    return scores


@summed_over_findings
def label(observed: Observed) -> Floats:
    """Whether the likeliest label is right."""
    right: Floats = (observed.answer.probabilities.argmax(1) == observed.targets).astype(float)
    return right


def confidence(observed: Observed) -> Floats:
    return observed.answer.confidence


def evidence(observed: Observed) -> Floats | None:
    """The evidence for the true label."""
    values = observed.answer.evidence
    return None if values is None else values[np.arange(len(values)), observed.targets]


def exit_taken(observed: Observed) -> Floats | None:
    """Minus the exit's number, as a familiar image leaves earlier."""
    exits = observed.answer.exits
    return None if exits is None else -exits.astype(float)


def timing(observed: Observed) -> Floats | None:
    """Minus the seconds, which give the exit away even where the answer does not name it."""
    return None if observed.seconds is None else -observed.seconds
