"""The report on a survey that `--json` prints, and that the tables and the page show."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import CLEARED, DECISIONS
from coinfer.core.labels import LabelSpace, label_key, listed, lookalikes
from coinfer.core.results import Result
from coinfer.evaluation import metrics
from coinfer.evaluation.intervals import Estimate
from coinfer.evaluation.survey import Survey
from coinfer.strategies import AUTO, RULES, Votes
from coinfer.strategies.voting.learned import Examples

Report = dict[str, Any]


def hits(guesses: Sequence[str], truths: Sequence[str]) -> Mask:
    """[images]; whether each guess names the true class."""
    keys = {label: label_key(label) for label in {*guesses, *truths}}
    return np.array(
        [keys[guess] == keys[truth] for guess, truth in zip(guesses, truths, strict=True)]
    )


def make_report(survey: Survey, groups: Integers, sites: Sequence[str] = ()) -> Report:
    """The report on the survey's first rule that worked, with the `accuracy` of every rule.

    `groups` and any `sites` have one for each row of the survey.
    """
    guesses = {rule: labels for rule, labels in survey.guesses.items() if rule not in survey.errors}
    rule, truths, unit = next(iter(guesses)), survey.truths, survey.unit
    space = LabelSpace([*guesses[rule], *truths])
    targets, guessed = space.positions(truths), space.positions(guesses[rule])
    right, result, examples = targets == guessed, survey.result(), survey.examples()
    matrix = np.zeros((len(space.labels), len(space.labels)), int)
    np.add.at(matrix, (targets, guessed), 1)
    per_class = _per_class(space, targets, guessed, result, groups, unit)
    classes = {
        label: {unit: rates[unit], "accuracy": rates["sensitivity"]}
        for label, rates in per_class.items()
        if rates[unit]
    }
    return {
        **survey.counts(),
        "accuracy": {name: float(hits(g, truths).mean()) for name, g in guesses.items()},
        "unavailable": survey.errors,
        "rule": rule,
        "accuracy_interval": metrics.share(right, groups).interval,
        "balanced_accuracy": float(np.mean([each["accuracy"] for each in classes.values()])),
        "classes": classes,
        "per_class": per_class,
        "confusion": {"classes": space.labels, "matrix": matrix.tolist()},
        **(_trust(result, truths, right, groups) if result else {}),
        **_flag(result, truths, groups, slice(None), unit),
        "sites": _by_site(sites, survey, result, targets, right, groups),
        "clients": _by_client(examples, rule) if examples else {},
        "wrong": _wrong(survey, guesses[rule], right, result),
        "skipped": survey.skipped,
        "incomplete": survey.incomplete,
        "warnings": _warnings(survey, guesses[rule], result),
    }


def fields_of(**estimates: Estimate) -> dict[str, Any]:
    """The report's two fields for each estimate: its value, and NAME_interval."""
    fields: dict[str, Any] = {}
    for name, estimate in estimates.items():
        fields[name], fields[f"{name}_interval"] = estimate
    return fields


def _per_class(
    space: LabelSpace,
    targets: Integers,
    guessed: Integers,
    result: Result | None,
    groups: Integers,
    unit: str,
) -> dict[str, dict[str, Any]]:
    """The rates of each class against all the others. The arrays are [images]."""
    rates = {}
    for position, label in enumerate(space.labels):
        own, taken = targets == position, guessed == position
        rates[label] = {unit: int(own.sum())} | fields_of(
            sensitivity=metrics.share(taken[own], groups[own]),
            specificity=metrics.share(~taken[~own], groups[~own]),
            precision=metrics.share(own[taken], groups[taken]),
        )
    if result:
        is_sure = np.array(result.decision_names()) == "sure"
        covered = _covers(result, [space.labels[target] for target in targets])
        for position, column in enumerate(LabelSpace(result.labels).positions(space.labels)):
            own, scores = targets == position, result.probabilities[:, column] * (column >= 0)
            auc, coverage = (
                metrics.auc(own, scores, groups),
                metrics.share(covered[own], groups[own]),
            )
            rates[space.labels[position]] |= fields_of(auc=auc, coverage=coverage)
            rates[space.labels[position]]["sure_wrong"] = int(
                np.sum(own & is_sure & (guessed != position))
            )
    return rates


def _covers(result: Result, truths: Sequence[str]) -> Mask:
    """[images]; whether the candidates hold the true class."""
    pairs = zip(truths, result.candidate_names(), strict=True)
    return np.array([label_key(truth) in map(label_key, names) for truth, names in pairs])


def likeliest_hits(result: Result, truths: Sequence[str]) -> Mask:
    """[images]; whether the likeliest class is right, whatever label a flag gives."""
    return hits([result.labels[column] for column in result.probabilities.argmax(1)], truths)


def _flag(
    result: Result | None, truths: Sequence[str], groups: Integers, rows: Mask | slice, unit: str
) -> Report:
    """How many abnormal images of `rows` were missed, and how many normal ones cleared."""
    if not result or result.flags is None:
        return {}
    is_normal = LabelSpace([result.normal]).positions(truths)[rows] == 0
    return flag_rates(result, is_normal, result.flags[rows] == CLEARED, groups[rows], unit)


def flag_rates(
    result: Result, is_normal: Mask, is_cleared: Mask, groups: Integers, unit: str
) -> Report:
    return {
        "normal": result.normal,
        f"abnormal_{unit}": int(np.sum(~is_normal)),
        f"normal_{unit}": int(is_normal.sum()),
        **fields_of(
            missed=metrics.share(is_cleared[~is_normal], groups[~is_normal]),
            cleared=metrics.share(is_cleared[is_normal], groups[is_normal]),
        ),
    }


def _by_site(
    sites: Sequence[str],
    survey: Survey,
    result: Result | None,
    targets: Integers,
    right: Mask,
    groups: Integers,
) -> dict[str, Report]:
    is_sure = np.array(result.decision_names() if result else [""] * len(right)) == "sure"
    reports = {}
    for site in sorted(set(filter(None, sites))):
        own = np.array(sites) == site
        recalls = [right[own & (targets == label)].mean() for label in np.unique(targets[own])]
        reports[site] = {
            survey.unit: int(own.sum()),
            "balanced_accuracy": float(np.mean(recalls)),
            "sure_wrong": int(np.sum(own & is_sure & ~right)),
            **fields_of(
                accuracy=metrics.share(right[own], groups[own]),
                sure=metrics.share(is_sure[own], groups[own]),
            ),
            **_flag(result, survey.truths, groups, own, survey.unit),
        }
    return reports


def _trust(result: Result, truths: Sequence[str], right: Mask, groups: Integers) -> Report:
    likeliest = likeliest_hits(result, truths)
    reliability = metrics.Reliability.of(result.probabilities.max(1), likeliest)
    is_sure = (decisions := np.array(result.decision_names())) == "sure"
    return {
        "calibration": result.calibration,
        "likeliest_accuracy": float(likeliest.mean()),
        "calibration_error": reliability.error,
        "calibration_error_by_chance": reliability.chance_error,
        **fields_of(coverage=metrics.share(_covers(result, truths), groups)),
        "mean_candidates": float(np.mean(list(map(len, result.candidate_names())))),
        "decisions": {name: float(np.mean(decisions == name)) for name in DECISIONS},
        **fields_of(sure_accuracy=metrics.share(right[is_sure], groups[is_sure])),
    }


def _wrong(
    survey: Survey, guesses: Sequence[str], right: Mask, result: Result | None
) -> list[dict[str, Any]]:
    """The wrong images, worst first: those that were `sure`, and then the likeliest."""
    wrong: list[dict[str, Any]] = []
    probabilities = result.label_probabilities() if result else np.empty(0)
    for row in np.flatnonzero(~right).tolist():
        wrong.append(survey.subject(row) | {"truth": survey.truths[row], "label": guesses[row]})
        if result:
            wrong[-1]["probability"] = float(probabilities[row])
            wrong[-1]["decision"] = result.decision_names(slice(row, row + 1))[0]
    return sorted(wrong, key=lambda w: (w.get("decision") != "sure", -w.get("probability", 0)))


def network_warnings(survey: Survey, result: Result | None) -> list[str]:
    """Why the figures may not be those of the network as it usually is."""
    warnings = []
    if count := survey.incomplete:
        warnings.append(f"not every client answered on {count} {survey.unit}; see --deadline")
    elif len(survey.cohorts) > 1:
        warnings.append("the clients or their models changed meanwhile; run this again")
    if result and result.calibration == "stale":
        warnings.append("the calibration is stale; run this again, or `coinfer calibrate`")
    return warnings


def _warnings(survey: Survey, guesses: Sequence[str], result: Result | None) -> list[str]:
    warnings, tested = network_warnings(survey, result), LabelSpace(survey.truths)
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
    known = LabelSpace(result.labels).positions(tested.labels) if result else ()
    if unheld := [label for label, c in zip(tested.labels, known, strict=False) if c < 0]:
        warnings.append(f"no client knows {listed(unheld)}, so those {survey.unit} are all wrong")
    return warnings


def _by_client(examples: Examples, rule: str) -> dict[str, dict[str, Any]]:
    """Each client's accuracy `alone`, and what it `adds`: the network's, less that without it."""
    votes = examples.votes

    def accuracy(some: Votes, rule: str) -> float:
        # A fitted rule holds for the whole cohort alone, and others too may need one client.
        usable = rule in RULES and not RULES[rule].why_unusable(some.cohort)
        winners = (RULES[rule] if usable else AUTO)(some).probabilities.argmax(1)
        return float(hits([votes.labels[column] for column in winners], examples.truths).mean())

    rows, together, clients = np.arange(len(votes.cohort)), accuracy(votes, rule), {}
    for row, client in enumerate(votes.cohort.clients):
        alone = accuracy(votes.of_clients(rows[rows == row]), "average")
        without = accuracy(votes.of_clients(rows[rows != row]), rule) if len(rows) > 1 else 0
        clients[client.name] = {"alone": alone, "adds": together - without}
    return clients
