"""What an evaluation reports: accuracy by rule, by class and by client."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.aggregation import RULES
from coinfer.aggregation.fitting import Examples
from coinfer.aggregation.votes import LabelSpace, Votes
from coinfer.core.arrays import Mask
from coinfer.core.labels import label_key


def hits(guesses: Sequence[str], truths: Sequence[str]) -> Mask:
    """[images]; whether each guess names the true class."""
    keys = {label: label_key(label) for label in {*guesses, *truths}}
    return np.array(
        [keys[guess] == keys[truth] for guess, truth in zip(guesses, truths, strict=True)]
    )


def by_class(guesses: Sequence[str], truths: Sequence[str]) -> dict[str, dict[str, float]]:
    right, classes = hits(guesses, truths), np.array(truths)
    return {
        label: {
            "images": int(np.sum(classes == label)),
            "accuracy": float(right[classes == label].mean()),
        }
        for label in sorted(set(truths))
    }


def by_client(examples: Examples, rule: str) -> dict[str, dict[str, Any]]:
    """Each client's accuracy `alone`, and what it `adds`: the network's, less that without it."""
    votes = LabelSpace(examples.voters).votes(examples.answers)

    def accuracy(some: Votes, rule: str) -> float:
        if rule not in RULES or (rule == "evidence" and not some.gives_evidence.any()):
            # A fitted rule holds for the whole set of clients alone.
            rule = "auto"
        winners = RULES[rule](some).probabilities.argmax(1)
        return float(hits([votes.labels[column] for column in winners], examples.truths).mean())

    rows = np.arange(len(votes.voters))
    together = accuracy(votes, rule)
    return {
        voter.name: {
            "alone": accuracy(votes.of_clients(rows[rows == row]), "average"),
            "adds": together
            - (accuracy(votes.of_clients(rows[rows != row]), rule) if len(rows) > 1 else 0),
        }
        for row, voter in enumerate(votes.voters)
    }
