"""Accuracy by rule, lie and number of liars."""

from dataclasses import asdict, dataclass

import numpy as np

from coinfer.datasets.source import Dataset
from coinfer.strategies import RULES, Votes
from coinfer_lab.liars.lies import LIES, with_liars
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import accuracy, targets_in
from coinfer_lab.tables import markdown_table, percent

_RULES = ("auto", "robust")
_NO_LIE = "none: they are absent"


@dataclass(frozen=True)
class Score:
    lie: str
    liars: int
    rule: str
    accuracies: list[float]
    """One for each choice of who lies."""


def score_lies(
    votes: Votes, data: Dataset, most: int, draws: int, progress: Progress
) -> list[dict[str, object]]:
    """Liars take the places of clients drawn at random, whose knowledge is then lost too."""
    found: dict[tuple[str, int, str], list[float]] = {}
    targets = targets_in(votes, data)
    for draw in range(draws):
        order = np.random.default_rng(draw).permutation(len(votes.cohort))
        for liars in range(0 if draw == 0 else 1, most + 1):
            honest = votes.of_clients(np.sort(order[liars:]))
            for name in [_NO_LIE, *(LIES if liars else ())]:
                heard = (
                    honest if name == _NO_LIE else with_liars(honest, targets, LIES[name], liars)
                )
                for rule in _RULES:
                    share = accuracy(RULES[rule](heard), heard, data)
                    found.setdefault((name, liars, rule), []).append(share)
            progress((draw + liars / most) / draws)
    return [asdict(Score(*key, accuracies)) for key, accuracies in found.items()]


def table_of(scores: list[Score]) -> str:
    cells = {(s.lie, s.rule, s.liars): percent([float(np.mean(s.accuracies))]) for s in scores}
    counts = sorted({score.liars for score in scores})
    rows = [
        [lie, rule, *(cells.get((lie, rule, liars), "") for liars in counts)]
        for lie in [_NO_LIE, *LIES]
        for rule in _RULES
    ]
    return markdown_table(["lie", "rule", *(f"{n} liar{'s' * (n != 1)}" for n in counts)], rows)
