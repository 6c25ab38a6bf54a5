"""The auditor's attacks on each round of a run, and the comparison at equal accuracy."""

from collections.abc import Sequence

import numpy as np

from coinfer.audit import metrics
from coinfer.audit.attacks import ATTACKS
from coinfer.audit.attacks.observed import Observed, References, split_true
from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats
from coinfer_lab.cells import Result
from coinfer_lab.early_exit.runs import History

TRIED = ("posterior", "loss", "logistic", "exit", "rmia")
# Below the best accuracy, where the curves are flat and one lucky round would decide.
_MARGIN = 0.01


def cascade(probabilities: Floats, threshold: float) -> Answer:
    """What serving answers, from every exit's `probabilities: [exits, images, classes]`."""
    leaves = probabilities.max(2) >= threshold
    leaves[-1] = True
    exits = leaves.argmax(0)
    taken = probabilities[exits, np.arange(len(exits))]
    return Answer(taken, taken.max(1), exits=exits if len(probabilities) > 1 else None)


def _nearest_reference(answer: Answer, reference: History, threshold: float) -> References:
    """The reference's round that is as sure of itself on test images as the attacked model."""
    unseen = ~reference.is_member
    wanted = answer.confidence[unseen].mean()
    rounds = [cascade(probabilities, threshold) for probabilities in reference.probabilities]
    nearest = min(rounds, key=lambda other: abs(other.confidence[unseen].mean() - wanted))
    true, rest = split_true(nearest.probabilities[None], reference.targets)
    return References(true, rest, np.zeros((1, len(unseen)), bool))


def attack_round(
    history: History, reference: History | None, number: int, threshold: float
) -> Result:
    answer, is_member = cascade(history.probabilities[number], threshold), history.is_member
    references = _nearest_reference(answer, reference, threshold) if reference else None
    observed = Observed(answer, history.targets, is_member, references=references)
    right = answer.probabilities.argmax(1) == history.targets
    result: Result = {
        "accuracy": round(float(right[~is_member].mean()), 4),
        "member_accuracy": round(float(right[is_member].mean()), 4),
        "auc": {},
        "advantage": {},
    }
    for name in TRIED:
        if (scores := ATTACKS[name].score(observed)) is not None:
            sides = scores[is_member], scores[~is_member]
            result["auc"][name] = round(metrics.auc(*sides), 4)
            result["advantage"][name] = round(metrics.roc(*sides).advantage, 4)
    if answer.exits is not None:
        counts = np.bincount(answer.exits[~is_member], minlength=history.probabilities.shape[1])
        result["exit_shares"] = (counts / counts.sum()).round(4).tolist()
    return result


def shared_accuracy(*curves: Sequence[Result]) -> float:
    """An accuracy that every run reaches, near the best of the weakest."""
    best: float = min(max(each["accuracy"] for each in rounds) for rounds in curves)
    return round(max(0.0, best - _MARGIN), 4)


def auc_on_reaching(rounds: Sequence[Result], accuracy: float) -> dict[str, float]:
    """Each attack's AUC where the run first reaches `accuracy`, between two rounds."""
    number = next(n for n, each in enumerate(rounds) if each["accuracy"] >= accuracy)
    before, after = rounds[max(0, number - 1)], rounds[number]
    gain = after["accuracy"] - before["accuracy"]
    share = (accuracy - before["accuracy"]) / gain if gain else 1.0
    return {
        name: round((1 - share) * before["auc"][name] + share * auc, 4)
        for name, auc in after["auc"].items()
    }
