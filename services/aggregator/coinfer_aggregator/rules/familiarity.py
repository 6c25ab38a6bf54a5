"""How well the network knows an image at all."""

import numpy as np

from coinfer.arrays import Floats
from coinfer_aggregator.rules.evidence import class_scores
from coinfer_aggregator.rules.stand_in import discounted_counts, everyones_evidence
from coinfer_aggregator.rules.votes import Votes


def familiarity(votes: Votes) -> Floats:
    """[images], in [0, 1]: the best class's pooled evidence. Low means nobody here knows this."""
    scores, _ = class_scores(everyones_evidence(votes), discounted_counts(votes))
    familiar: Floats = np.exp(scores.max(1)).clip(0, 1)
    return familiar
