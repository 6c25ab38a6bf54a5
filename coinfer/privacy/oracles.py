"""An attacker's black-box access: functions from images to answers, wherever the models run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Pixels
from coinfer.core.class_list import ClassList
from coinfer.models.manifest import Manifest

Progress = Callable[[float], None]
Oracle = Callable[[Pixels], tuple[Answer, float]]
"""For one batch, [images, size, size, 3]: the answer and its seconds, or a `CoinferError`."""

# Small, so that users' queries get their turn between an audit's.
_BATCH = 32


@dataclass(frozen=True)
class CombinedAnswer:
    answer: Answer
    """With the familiarity as its confidence."""
    labels: tuple[str, ...]
    notes: Sequence[str] = ()
    """What could not be asked, for the report."""


@dataclass(frozen=True)
class NetworkOracle:
    ask: Callable[[Mapping[str, str], Pixels, Progress], CombinedAnswer]
    """Takes the model id of each client that must take part in every answer, by its name."""
    input_size: int
    """What a gateway would decode an outsider's images to."""
    manifests: Sequence[Manifest]
    """Of every client whose training images are known."""
    calibrated: bool = False
    """Then it may be fitted on half of their held-out images."""
    class_list: ClassList | None = None


def query(
    oracle: Oracle, pixels: Pixels, progress: Progress = lambda done: None, timed: bool = False
) -> tuple[Answer, Floats | None]:
    """The answers and, if `timed`, the seconds that each image took when it was asked alone.

    The order is random, so that a drift in the model's speed is no sign of membership.
    """
    order = np.random.default_rng(0).permutation(len(pixels))
    size, answers, seconds = 1 if timed else _BATCH, [], np.empty(len(pixels))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        answer, seconds[rows] = oracle(pixels[rows])
        answers.append(answer)
        progress((start + len(rows)) / len(order))
    return concatenate(answers).of_images(np.argsort(order)), seconds if timed else None
