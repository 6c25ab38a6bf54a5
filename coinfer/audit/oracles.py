"""An attacker's black-box access: functions from images to answers, wherever the models run."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, ModelInput, Pixels
from coinfer.core.class_list import ClassList
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import Manifest
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence, defend

Progress = Callable[[float], None]
Oracle = Callable[[ModelInput], tuple[Answer, float]]
"""For one batch: the answer and its seconds, or a `CoinferError`."""
_Batch = TypeVar("_Batch", bound=NDArray[Any])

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
    ask: Callable[[Mapping[str, str], Pixels, Floats | None, Progress], CombinedAnswer]
    """Takes the model id of each client that must take part in every answer, by its name, and the
    images' pixels and features."""
    input_size: int
    """What a gateway would decode an outsider's images to, or 0 if no client takes pixels."""
    manifests: Sequence[Manifest]
    """Of every client whose training images are known."""
    calibrated: bool = False
    """Then it may be fitted on half of their held-out images."""
    class_list: ClassList | None = None
    encoder: Callable[[], EncoderFolder] | None = None
    """Fetches the network's, if a client takes its features."""


def local_oracle(model: Model, defence: Defence) -> Oracle:
    def ask(inputs: ModelInput) -> tuple[Answer, float]:
        # Processor time is what an attacker on a perfect link would see.
        started = time.thread_time()
        answer = defend(model.answer(inputs), defence)
        return answer, time.thread_time() - started

    return ask


def query(
    oracle: Callable[[_Batch], tuple[Answer, float]],
    images: _Batch,
    progress: Progress = lambda done: None,
    timed: bool = False,
) -> tuple[Answer, Floats | None]:
    """The answers and, if `timed`, the seconds that each image took when it was asked alone.

    The order is random, so that a drift in the model's speed is no sign of membership.
    """
    order = np.random.default_rng(0).permutation(len(images))
    size, answers, seconds = 1 if timed else _BATCH, [], np.empty(len(images))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        answer, seconds[rows] = oracle(cast(_Batch, images[rows]))
        answers.append(answer)
        progress((start + len(rows)) / len(order))
    return concatenate(answers).of_images(np.argsort(order)), seconds if timed else None
