"""An attacker's black-box access: functions from images to answers, wherever the models run."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Codes, Floats, ModelInput, Pixels
from coinfer.core.class_list import ClassList
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.models.manifest import Manifest
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence, defend

Progress = Callable[[float], None]
Oracle = Callable[[ModelInput], tuple[Answer, float]]
"""A function that gives one batch's answer and its seconds, or raises a `CoinferError`."""
_Batch = TypeVar("_Batch", bound=NDArray[Any])

# Small, so that users' queries get their turn between an audit's.
_BATCH = 32


@dataclass(frozen=True)
class CombinedAnswer:
    answer: Answer
    """The network's answer, with the familiarity as its confidence and distances as its scores."""
    labels: tuple[str, ...]
    notes: Sequence[str] = ()
    """What could not be asked, for the report."""


@dataclass(frozen=True)
class NetworkOracle:
    ask: Callable[[Mapping[str, str], Pixels, Codes | Floats | None, Progress], CombinedAnswer]
    """The query. It takes the model id of each client that must take part in every answer, by the
    client's name, and the images' pixels and features."""
    input_size: int
    """What a gateway would decode an outsider's images to, or 0 if no client takes pixels."""
    manifests: Sequence[Manifest]
    """The manifest of every client whose training images are known."""
    calibrated: bool = False
    """Whether the default rule has a calibration, which may know half of the held-out images."""
    class_list: ClassList | None = None
    encoder: Callable[[], EncoderFolder] | None = None
    """A function that fetches the network's encoder, if a client takes its features."""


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
