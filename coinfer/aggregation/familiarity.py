"""How well the network knows an image at all."""

import numpy as np

from coinfer.aggregation.evidence import class_scores
from coinfer.aggregation.stand_in import discounted_counts, everyones_evidence
from coinfer.aggregation.votes import Votes
from coinfer.core.arrays import Floats


def familiarity(votes: Votes) -> Floats:
    """[images], in [0, 1]: the best class's pooled evidence. Low means nobody here knows this."""
    scores, _ = class_scores(everyones_evidence(votes), discounted_counts(votes))
    familiar: Floats = np.exp(scores.max(1)).clip(0, 1)
    return familiar
