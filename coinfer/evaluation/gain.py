"""A site's model against the network, by accuracy on the same images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import label_key
from coinfer.evaluation.report import Report
from coinfer.evaluation.survey import Survey


def compare(
    survey: Survey, labels: Sequence[str], scores: Floats, groups: Integers, held: Sequence[str]
) -> Report:
    """The model's `scores` are [images, labels]. `held` are the classes that the network has."""
    truths, (guesses,) = _keys(survey.truths), survey.guesses.values()
    alone, network = _keys(labels)[scores.argmax(1)] == truths, _keys(guesses) == truths
    shared = np.isin(truths, _keys(held))
    return {
        **_compare(alone, network),
        "shared_classes": _compare(alone[shared], network[shared]) if shared.any() else None,
        "classes": {
            name: _compare(alone[rows := truths == label_key(name)], network[rows])
            for name in sorted(set(survey.truths))
        },
    }


def _keys(labels: Sequence[str]) -> NDArray[np.str_]:
    return np.array([label_key(label) for label in labels])


def _compare(alone: Mask, network: Mask) -> dict[str, Any]:
    """The interval is Bonett and Price's for paired proportions, at 95%."""
    total = len(alone) + 2
    won, lost = (int((a & ~b).sum() + 1) / total for a, b in [(network, alone), (alone, network)])
    half = 1.96 * math.sqrt((won + lost - (won - lost) ** 2) / total)
    return {
        "images": len(alone),
        "alone": float(alone.mean()),
        "network": float(network.mean()),
        "gain": float(network.mean() - alone.mean()),
        "gain_interval": [max(-1.0, won - lost - half), min(1.0, won - lost + half)],
    }
