"""The findings on some answers: every attack, its figures, and a verdict that allows for chance."""

from collections.abc import Sequence

import numpy as np

from coinfer.audit import metrics
from coinfer.audit.attacks import ATTACKS, run_attacks
from coinfer.audit.attacks.observed import Observed
from coinfer.core.arrays import Floats
from coinfer.core.audits import AttackResult, ClassResult, Findings, Verdict
from coinfer.evaluation.metrics import auc_interval

LEAST_TO_ATTACK = 5
LEAST_TO_CLEAR = 100
"""The fewest images a side for `no leak found`. Among fewer, even a large leak can hide."""

_RATES = (0.1, 0.01, 0.001)
_LEAST_FALSE_ALARMS = 5
_LEAST_OF_A_CLASS = 10
_CLASSES_SHOWN = 5
_ROC_POINTS = 40


def _thinned(roc: metrics.Roc, others: int) -> list[tuple[float, float]]:
    fpr, tpr = roc
    wanted = np.append(0, np.geomspace(1 / others, 1, _ROC_POINTS))
    rows = np.unique(np.searchsorted(fpr, wanted + 1e-12, "right") - 1)
    return [(round(float(fpr[row]), 5), round(float(tpr[row]), 5)) for row in rows]


def _measure(members: Floats, others: Floats, level: float, spread: float) -> AttackResult:
    """One attack's figures. Half of `level` tests its AUC, and half its surest guesses."""
    roc = metrics.roc(members, others)
    chance = min(
        metrics.auc_p_value(members, others, spread), metrics.tail_p_value(members, others)
    )
    rates = [rate for rate in _RATES if rate * len(others) >= _LEAST_FALSE_ALARMS]
    return AttackResult(
        auc=round(roc.auc, 4),
        auc_interval=auc_interval(members, others, spread),
        advantage=round(roc.advantage, 4),
        noise_floor=round(metrics.noise_floor(len(members), len(others)), 4),
        tpr_at_fpr={str(rate): round(roc.tpr_at(rate), 4) for rate in rates},
        epsilon=round(metrics.epsilon(members, others, level / 2), 4),
        significant=chance < level / 2,
        roc=_thinned(roc, len(others)),
    )


def judge(observed: Observed, labels: Sequence[str], level: float) -> Findings:
    """The findings. With no signal, the verdict is `leaks` with probability at most `level`.

    Members and non-members must have the same class mix: see `matching.matched`.
    """
    is_member = observed.is_member
    members, others = int(is_member.sum()), int((~is_member).sum())
    if min(members, others) < LEAST_TO_ATTACK:
        return Findings(members=members, non_members=others, verdict="too little data")
    scores = run_attacks(observed)
    attacks = {}
    for name, each in scores.items():
        spread = ATTACKS[name].spread
        attacks[name] = _measure(each[is_member], each[~is_member], level / len(scores), spread)
    # An attack that is reliably wrong leaks too, but one that is wrong by chance shows nothing.
    strongest = max(attacks, key=lambda name: _strength(attacks[name]))
    verdict: Verdict = (
        "no leak found" if min(members, others) >= LEAST_TO_CLEAR else "too little data"
    )
    return Findings(
        members=members,
        non_members=others,
        verdict="leaks" if attacks[strongest].significant else verdict,
        strongest=strongest,
        attacks=attacks,
        classes=_exposed_classes(observed, scores[strongest], labels),
    )


def _strength(result: AttackResult) -> tuple[bool, float]:
    return result.significant, abs(result.auc - 0.5) if result.significant else result.auc


def _exposed_classes(
    observed: Observed, scores: Floats, labels: Sequence[str]
) -> list[ClassResult]:
    results = []
    for column, label in enumerate(labels):
        own = observed.has(column)
        members, others = scores[own & observed.is_member], scores[own & ~observed.is_member]
        if min(len(members), len(others)) >= _LEAST_OF_A_CLASS:
            auc, interval = round(metrics.auc(members, others), 4), auc_interval(members, others)
            count = len(members)
            results.append(ClassResult(label=label, members=count, auc=auc, auc_interval=interval))
    # By the lower end, or the smallest classes would lead by luck.
    return sorted(results, key=lambda result: -result.auc_interval[0])[:_CLASSES_SHOWN]
