"""From a survey to the report that `--json` prints, and that the tables and the page show."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import DECISIONS
from coinfer.core.labels import LabelSpace, label_key, listed, lookalikes
from coinfer.errors import Unavailable
from coinfer.evaluation import metrics
from coinfer.evaluation.survey import Results, Survey
from coinfer.strategies import AUTO, RULES, Votes
from coinfer.strategies.voting.learned import Examples

Report = dict[str, Any]


def hits(guesses: Sequence[str], truths: Sequence[str]) -> Mask:
    """[images]; whether each guess names the true class."""
    keys = {label: label_key(label) for label in {*guesses, *truths}}
    return np.array(
        [keys[guess] == keys[truth] for guess, truth in zip(guesses, truths, strict=True)]
    )


def make_report(survey: Survey, must_all_work: bool = False) -> Report:
    """All but `accuracy` is about the survey's first rule that worked."""
    guesses = {rule: labels for rule, labels in survey.guesses.items() if rule not in survey.errors}
    if survey.errors and (must_all_work or not guesses):
        raise Unavailable(next(iter(survey.errors.values())))
    rule, truths = next(iter(guesses)), survey.truths
    space = LabelSpace([*guesses[rule], *truths])
    targets, guessed = space.positions(truths), space.positions(guesses[rule])
    right, counts = targets == guessed, np.bincount(targets, minlength=len(space.labels))
    classes = {
        label: {"images": int(counts[c]), "accuracy": float(right[targets == c].mean())}
        for c, label in enumerate(space.labels)
        if counts[c]
    }
    results, examples = survey.results(), survey.examples()
    return {
        "images": len(truths),
        "accuracy": {name: float(hits(g, truths).mean()) for name, g in guesses.items()},
        "unavailable": survey.errors,
        "rule": rule,
        "accuracy_interval": _flat("", metrics.share(right.sum(), len(right)))["_interval"],
        "balanced_accuracy": float(np.mean([each["accuracy"] for each in classes.values()])),
        "classes": classes,
        "per_class": _per_class(space, targets, guessed, results),
        "confusion": {"classes": space.labels, "matrix": _confusion(targets, guessed, space)},
        **(_trust(results, truths, right) if results else {}),
        "clients": by_client(examples, rule) if examples else {},
        "wrong": _wrong(survey, guesses[rule], right, results),
        "skipped": survey.skipped,
        "incomplete": survey.incomplete,
        "warnings": _warnings(survey, guesses[rule], results),
    }


def _flat(name: str, estimate: metrics.Estimate | None) -> dict[str, Any]:
    value, *interval = estimate or (None,)
    return {name: value, f"{name}_interval": interval or None}


def _confusion(targets: Integers, guessed: Integers, space: LabelSpace) -> Any:
    """A row for each true class."""
    if len(space.labels) == 1:
        return [[len(targets)]]
    return confusion_matrix(targets, guessed, labels=np.arange(len(space.labels))).tolist()


def _per_class(
    space: LabelSpace, targets: Integers, guessed: Integers, results: Results | None
) -> dict[str, dict[str, Any]]:
    every = metrics.class_rates(targets, guessed, len(space.labels))
    if results:
        covered = results.covers([space.labels[target] for target in targets])
        for row, column in enumerate(results.space.positions(space.labels)):
            own = targets == row
            scores = results.probabilities[:, column] * (column >= 0)
            every[row]["auc"] = metrics.auc(own, scores)
            every[row]["coverage"] = metrics.share(covered[own].sum(), own.sum())
    return {
        label: {"images": int(np.sum(targets == row))}
        | {key: value for name, each in rates.items() for key, value in _flat(name, each).items()}
        for row, (label, rates) in enumerate(zip(space.labels, every, strict=True))
    }


def _trust(results: Results, truths: Sequence[str], right: Mask) -> Report:
    reliability = metrics.Reliability.of(results.probabilities.max(1), right)
    decisions = np.array(results.decisions)
    sure = decisions == "sure"
    return {
        "calibration": results.calibration,
        "calibration_error": reliability.error,
        "calibration_error_by_chance": reliability.chance_error,
        **_flat("coverage", metrics.share(results.covers(truths).sum(), len(right))),
        "mean_candidates": float(np.mean(list(map(len, results.candidates)))),
        "decisions": {name: float(np.mean(decisions == name)) for name in DECISIONS},
        **_flat("sure_accuracy", metrics.share(right[sure].sum(), sure.sum())),
    }


def _wrong(
    survey: Survey, guesses: Sequence[str], right: Mask, results: Results | None
) -> list[dict[str, Any]]:
    """The worst first: those that were `sure`, and then the likeliest."""
    wrong: list[dict[str, Any]] = []
    for row in np.flatnonzero(~right).tolist():
        image = {"file": survey.names[row], "index": survey.indices[row]}
        wrong.append(image | {"truth": survey.truths[row], "label": guesses[row]})
        if results:
            wrong[-1]["probability"] = float(results.probabilities[row].max())
            wrong[-1]["decision"] = results.decisions[row]
    return sorted(wrong, key=lambda w: (w.get("decision") != "sure", -w.get("probability", 0)))


def _warnings(survey: Survey, guesses: Sequence[str], results: Results | None) -> list[str]:
    warnings, tested = [], LabelSpace(survey.truths)
    if survey.incomplete:
        warnings.append(f"not every client answered on {survey.incomplete} images; see --deadline")
    if results and results.calibration == "stale":
        warnings.append("the calibration is stale; run `coinfer calibrate` again")
    strays = Counter(g for g, c in zip(guesses, tested.positions(guesses), strict=True) if c < 0)
    if strays:
        names = [label for label, _ in strays.most_common()]
        hint = "add images of them"
        if pairs := lookalikes(names, tested.labels):
            hint = "if {!r} is {!r}, make one an alias in the aggregator's --classes"
            hint = hint.format(*pairs[0])
        warnings.append(
            f"{strays.total()} answers name classes that the test set lacks: "
            f"{listed(names)}; {hint}"
        )
    known = results.space.positions(tested.labels) if results else ()
    if unheld := [label for label, c in zip(tested.labels, known, strict=False) if c < 0]:
        warnings.append(f"no client knows {listed(unheld)}, so those images are all wrong")
    return warnings


def by_client(examples: Examples, rule: str) -> dict[str, dict[str, Any]]:
    """Each client's accuracy `alone`, and what it `adds`: the network's, less that without it."""
    votes = examples.votes

    def accuracy(some: Votes, rule: str) -> float:
        # A fitted rule holds for the whole cohort alone, and others too may need one client.
        usable = rule in RULES and not RULES[rule].why_unusable(some.cohort)
        winners = (RULES[rule] if usable else AUTO)(some).probabilities.argmax(1)
        return float(hits([votes.labels[column] for column in winners], examples.truths).mean())

    rows = np.arange(len(votes.cohort))
    together = accuracy(votes, rule)
    return {
        client.name: {
            "alone": accuracy(votes.of_clients(rows[rows == row]), "average"),
            "adds": together
            - (accuracy(votes.of_clients(rows[rows != row]), rule) if len(rows) > 1 else 0),
        }
        for row, client in enumerate(votes.cohort.clients)
    }
