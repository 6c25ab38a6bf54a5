"""The best rule that the clients who answered allow."""

from coinfer.aggregation.blend import blend
from coinfer.aggregation.evidence import evidence
from coinfer.aggregation.hearing import calibrated
from coinfer.aggregation.votes import Combined, Votes


def auto(votes: Votes) -> Combined:
    return evidence(votes) if calibrated(votes).all() else blend(votes)
