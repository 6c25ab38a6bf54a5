"""What an attack has to go on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.findings import NOT_KNOWN
from coinfer.datasets.source import Dataset

TINY = 1e-30


def targets_of(images: Dataset) -> Integers:
    """Each image's class, [images], or in multi-label data its marks, [images, findings]."""
    return images.targets if images.marks is None else images.marks


def split_true(probabilities: Floats, targets: Integers) -> tuple[Floats, Floats]:
    """The true label's probability and the rest, [..., images] each, of [..., images, labels].

    The rest is summed, not subtracted: in float32 a sure answer is exactly 1, and the small
    probabilities beside it still tell sure from surer. Where `targets` are marks, the true label is
    all of an image's known marks together.
    """
    if targets.ndim == 2:
        present = probabilities.astype(np.float64)
        of_marks = np.maximum(np.where(targets > 0, present, 1 - present), TINY)
        logs = np.log(of_marks).sum(-1, where=targets != NOT_KNOWN)
        return np.maximum(np.exp(logs), TINY), np.maximum(-np.expm1(logs), TINY)
    is_true = np.arange(probabilities.shape[-1]) == targets[:, None]
    true = probabilities.sum(-1, np.float64, where=is_true)
    rest = probabilities.sum(-1, np.float64, where=~is_true)
    return np.maximum(true, TINY), np.maximum(rest, TINY)


@dataclass(frozen=True)
class References:
    """Models trained like the audited one. Each image is unseen by at least one of them."""

    true: Floats
    """[references, images]; the probability of the true label."""
    rest: Floats
    """[references, images]; that of all other labels, as `split_true` gives it."""
    saw: Mask
    """[references, images]; true where the reference trained on the image."""
    leverage: Floats | None = None
    """[references, images]; the leverage under each one's Gram matrix."""

    def of_images(self, rows: Integers) -> "References":
        leverage = None if self.leverage is None else self.leverage[:, rows]
        return References(self.true[:, rows], self.rest[:, rows], self.saw[:, rows], leverage)


@dataclass(frozen=True)
class Observed:
    answer: Answer
    targets: Integers
    """[images]; each image's true label, as a column of the answer. Or marks, in its shape."""
    is_member: Mask
    """[images]. Only an attack that is scored out of fold may read it."""
    seconds: Floats | None = None
    """[images]; how long each image took when it was asked alone."""
    references: References | None = None
    leverage: Floats | None = None
    """[images]; the leverage under the model's Gram matrix, if any. See `moment.leverage`."""
    blocks: Integers | None = None
    """[images], from 0; equal for those that an attack which learns must keep in one fold."""
    closeness: Floats | None = None
    """[images, 4]; all that a bank of patches has said. See `distances.closeness`."""

    @cached_property
    def true_and_rest(self) -> tuple[Floats, Floats]:
        return split_true(self.answer.probabilities, self.targets)

    def has(self, column: int) -> Mask:
        """[images]; those of a class, or with a finding."""
        own: Mask = (
            self.targets == column if self.targets.ndim == 1 else self.targets[:, column] > 0
        )
        return own
