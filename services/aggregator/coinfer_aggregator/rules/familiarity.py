"""How well the network knows an image at all."""

from coinfer.arrays import Floats
from coinfer_aggregator.rules.votes import Votes


def familiarity(votes: Votes) -> Floats:
    """[images], in [0, 1]. A low score means that nobody here knows this."""
    scores: Floats = votes.confidence.max(0)
    return scores
