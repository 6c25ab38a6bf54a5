"""From an attack on classes to one on a multi-label answer."""

from collections.abc import Callable
from functools import wraps

import numpy as np

from coinfer.audit.attacks.observed import Observed
from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats, Integers
from coinfer.core.findings import NOT_KNOWN

_PRIOR_IMAGES = 10


def summed_over_findings(attack: Callable[[Observed], Floats]) -> Callable[[Observed], Floats]:
    """Each known mark is a choice of two classes, and an image's score is the sum over those.

    A mark counts by how much it scores above the usual. A finding that is present is answered so
    much worse than an absent one that a plain sum would mostly count an image's findings.
    """

    @wraps(attack)
    def scores(observed: Observed) -> Floats:
        if observed.targets.ndim == 1:
            return attack(observed)
        rows, columns = known = np.nonzero(observed.targets != NOT_KNOWN)
        marks, answer = observed.targets[known], observed.answer
        present = answer.probabilities[known].astype(np.float64)
        choices = Answer(np.column_stack([1 - present, present]), answer.confidence[rows])
        each = attack(Observed(choices, marks, observed.is_member[rows]))
        each = _centred(_centred(each, marks), 2 * columns + marks)
        return np.bincount(rows, each, len(observed.targets)).astype(np.float64)

    return scores


def _centred(values: Floats, kinds: Integers) -> Floats:
    """Less the mean of their kind, or a part of it where the kind is rare.

    Among a few, the mean would push members and non-members apart, and so raise false alarms.
    """
    return values - (np.bincount(kinds, values) / (np.bincount(kinds) + _PRIOR_IMAGES))[kinds]
