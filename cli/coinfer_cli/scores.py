"""What an evaluation reports: accuracy by rule, by class and by client."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.aggregation import AUTO, RULES, Votes
from coinfer.aggregation.learned import Examples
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
    votes = examples.votes

    def accuracy(some: Votes, rule: str) -> float:
        # A fitted rule holds for the whole cohort alone, and others too may need one client.
        usable = rule in RULES and not RULES[rule].obstacle(some.cohort)
        winners = (RULES[rule] if usable else AUTO)(some).probabilities.argmax(1)
        return float(hits([votes.labels[column] for column in winners], examples.truths).mean())

    rows = np.arange(len(votes.cohort))
    together = accuracy(votes, rule)
    return {
        client.name: {
            "alone": accuracy(votes.of_clients(rows[rows == row]), "average"),
            "adds": together
            - (accuracy(votes.of_clients(rows[rows != row]), rule) if len(rows) > 1 else 0),
        }
        for row, client in enumerate(votes.cohort.clients)
    }
