"""The best rule that the clients who answered allow."""

from coinfer_aggregator.rules.blend import blend
from coinfer_aggregator.rules.evidence import evidence
from coinfer_aggregator.rules.hearing import calibrated
from coinfer_aggregator.rules.votes import Combined, Votes


def auto(votes: Votes) -> Combined:
    return evidence(votes) if calibrated(votes).all() else blend(votes)
