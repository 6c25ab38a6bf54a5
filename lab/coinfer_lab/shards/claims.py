"""Each claim of the paper, judged by the measured accuracies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from coinfer_lab.shards.scores import Scores

# A stated gap holds if the measured one has its sign and comes within so many points of it.
TOLERANCE = 1.5

_AVERAGE = ["plain, average"]
_LEARNED = ["plain, learned"]
_ATTACKS = [
    f"attack-{a}, {rule}" for a in ("class", "sample") for rule in ("confidence", "softmax")
]
_ATTACK = ["attack-class, softmax"]
_ENSEMBLES = ["ensemble, average", "ensemble, entropy"]
_ENSEMBLE = ["ensemble, entropy"]
_FEDAVG = ["FedAvg"]

Points = dict[int, float]
"""A difference in points of accuracy, for each K that has been measured."""


@dataclass(frozen=True)
class Verdict:
    claim: str
    measured: str
    held: bool | None
    """None if the cells that it needs have not been run."""


def _gaps(scores: Scores, ahead: Sequence[str], behind: Sequence[str]) -> Points:
    """The worst of `ahead` less the best of `behind`."""
    means = {k: scores.paired_means([*ahead, *behind], k) for k in scores.shards}
    return {k: min(m[: len(ahead)]) - max(m[len(ahead) :]) for k, m in means.items() if m}


def _verdict(claim: str, points: Points, held: bool | None, sign: str = "+") -> Verdict:
    measured = ", ".join(f"{value:{sign}.1f} at K = {k}" for k, value in points.items())
    return Verdict(claim, measured, held if points else None)


def _leads(claim: str, gaps: Points, low: float = 0, high: float = math.inf) -> Verdict:
    held = all(max(0, low - TOLERANCE) < gap <= high + TOLERANCE for gap in gaps.values())
    return _verdict(claim, gaps, held)


def _at(gaps: Points, first: int, last: float) -> Points:
    return {k: gap for k, gap in gaps.items() if first <= k <= last}


def _peaks_at_small_k(claim: str, gaps: Points, up_to: int) -> Verdict:
    small, large = _at(gaps, 1, up_to).values(), _at(gaps, up_to + 1, math.inf).values()
    return _verdict(claim, gaps, max(small) > max(0, *large) if small and large else None)


def _attacks_agree(scores: Scores) -> Verdict:
    spreads = {k: -gap for k, gap in _gaps(scores, _ATTACKS, _ATTACKS).items()}
    held = all(spread <= TOLERANCE for spread in spreads.values())
    return _verdict("The four attack variants score alike (their spread)", spreads, held, "")


def _rises_with_k(scores: Scores) -> Verdict:
    claim = "The average, the attack variants and the ensembles all gain as K grows"
    first, last = scores.shards[0], scores.shards[-1]
    rows = [*_AVERAGE, *_ATTACKS, *_ENSEMBLES]
    ends = [(scores.paired_means([row], first), scores.paired_means([row], last)) for row in rows]
    gains = [end[0] - start[0] for start, end in ends if start and end]
    if first == last or not gains:
        return Verdict(claim, "", None)
    measured = f"{min(gains):+.1f} to {max(gains):+.1f} from K = {first} to {last}"
    return Verdict(claim, measured, min(gains) > 0)


def _saves_traffic(scores: Scores) -> Verdict:
    claim = "Communication is a tenth of FedAvg's"
    if not (traffic := scores.traffic()):
        return Verdict(claim, "", None)
    queries, even = traffic["test_images"], traffic["break_even_queries"]
    measured = f"{queries / even:.2f} times for {queries:,} queries; a tenth up to {even // 10:,}"
    return Verdict(claim, measured, queries <= even / 10)


def judge(scores: Scores) -> list[Verdict]:
    attack_gain = _gaps(scores, _ATTACK, _AVERAGE)
    learned_lead = _gaps(scores, _LEARNED, _ATTACK)
    return [
        _leads("Every attack variant beats the average", _gaps(scores, _ATTACKS, _AVERAGE)),
        _peaks_at_small_k("Attack confidence gains most below K = 5", attack_gain, 4),
        _attacks_agree(scores),
        _leads("`learned` beats attack confidence by 10 at K = 2", _at(learned_lead, 2, 2), 10, 10),
        _leads(
            "`learned` beats attack confidence by 1.4 at K = 10",
            _at(learned_lead, 10, 10),
            1.4,
            1.4,
        ),
        _leads(
            "FedAvg beats `learned` and attack confidence",
            _gaps(scores, _FEDAVG, _LEARNED + _ATTACK),
        ),
        _leads("Ensembles beat the average by either rule", _gaps(scores, _ENSEMBLES, _AVERAGE)),
        _peaks_at_small_k("Ensembles gain most up to K = 5", _gaps(scores, _ENSEMBLE, _AVERAGE), 5),
        _leads("On ensembles, `entropy` beats `average`", _gaps(scores, _ENSEMBLE, _ENSEMBLES[:1])),
        _leads(
            "Ensembles beat attack confidence by 0.8 to 3",
            _gaps(scores, _ENSEMBLE, _ATTACK),
            0.8,
            3,
        ),
        _leads(
            "`learned` beats ensembles by 2 up to K = 3",
            _at(_gaps(scores, _LEARNED, _ENSEMBLE), 1, 3),
            2,
            2,
        ),
        _leads(
            "Ensembles beat `learned` by up to 0.5 from K = 5",
            _at(_gaps(scores, _ENSEMBLE, _LEARNED), 5, math.inf),
            high=0.5,
        ),
        _leads("FedAvg beats ensembles", _gaps(scores, _FEDAVG, _ENSEMBLE)),
        _leads(
            "FedAvg beats ensembles by only 3 at K = 5",
            _at(_gaps(scores, _FEDAVG, _ENSEMBLE), 5, 5),
            3,
            3,
        ),
        _rises_with_k(scores),
        _saves_traffic(scores),
    ]
