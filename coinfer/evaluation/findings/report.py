"""The report on a multi-label task. A mark that is not known counts in no figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.core.decisions import DECISIONS
from coinfer.core.findings import ABSENT, NOT_KNOWN, PRESENT
from coinfer.core.labels import listed, lookalikes
from coinfer.errors import InvalidInput
from coinfer.evaluation import metrics
from coinfer.evaluation.findings.answers import Answers
from coinfer.evaluation.intervals import Estimate
from coinfer.evaluation.report import Report, fields_of, flag_rates, network_warnings
from coinfer.evaluation.survey import Survey


def make_report(survey: Survey, groups: Integers, sites: Sequence[str] = ()) -> Report:
    """`groups` and any `sites` have one for each row of the survey."""
    answers, unit = Answers.of(survey), survey.unit
    if (answers.scored == NOT_KNOWN).all():
        raise InvalidInput(
            f"these {unit} are labelled for none of the network's findings "
            f"({listed(answers.result.labels)}); rename the data's, or give other images"
        )
    decisions = np.array(answers.result.decision_names())
    return {
        **survey.counts(),
        "rule": next(rule for rule in survey.guesses if rule not in survey.errors),
        "calibration": answers.result.calibration,
        "per_class": {
            name: _of_finding(answers, column, groups, unit)
            for column, name in enumerate(answers.space.labels)
        },
        **_overall(answers, np.ones(len(groups), bool), groups, unit),
        "decisions": {name: float(np.mean(decisions == name)) for name in DECISIONS},
        "sites": {
            site: {unit: int((own := np.array(sites) == site).sum())}
            | _overall(answers, own, groups, unit)
            for site in sorted(set(filter(None, sites)))
        },
        "wrong": _wrong(survey, answers),
        "skipped": survey.skipped,
        "incomplete": survey.incomplete,
        "warnings": network_warnings(survey, answers.result) + _warnings(answers, unit),
    }


def _of_finding(answers: Answers, column: int, groups: Integers, unit: str) -> Report:
    """`missed` is the share of those with it that was called absent, and `cleared` of the rest."""
    marks = answers.marks[:, column]
    rates: Report = {unit: int(np.sum(marks > 0)), f"other_{unit}": int(np.sum(marks == 0))}
    rates |= fields_of(**dict.fromkeys(("missed", "cleared", "precision", "auc"), Estimate()))
    rates |= dict.fromkeys(
        ("present", "wrongly_present", "calibration_error", "calibration_error_by_chance")
    )
    if not (answers.is_held[column] and (known := marks != NOT_KNOWN).any()):
        return rates
    has_it, groups = marks[known] > 0, groups[known]
    probabilities, codes = answers.probabilities[known, column], answers.codes[known, column]
    rates |= fields_of(auc=metrics.auc(has_it, probabilities, groups))
    if rates["auc"] is not None:
        reliability = metrics.Reliability.of(probabilities, has_it)
        rates["calibration_error"] = reliability.error
        rates["calibration_error_by_chance"] = reliability.chance_error
    if answers.has_decisions:
        is_absent, is_present = codes == ABSENT, codes == PRESENT
        rates["present"] = int(is_present.sum())
        rates["wrongly_present"] = int(np.sum(is_present & ~has_it))
        rates |= fields_of(
            missed=metrics.share(is_absent[has_it], groups[has_it]),
            cleared=metrics.share(is_absent[~has_it], groups[~has_it]),
            precision=metrics.share(has_it[is_present], groups[is_present]),
        )
    return rates


def _overall(answers: Answers, rows: Mask, groups: Integers, unit: str) -> Report:
    """The mean AUC, the wrong decisions and the flag, on some rows."""
    scored, codes, groups = answers.scored[rows], answers.codes[rows], groups[rows]
    figures = fields_of(mean_auc=metrics.mean_auc(scored, answers.probabilities[rows], groups))
    figures["findings_with_auc"] = int(metrics.has_auc(scored).sum())
    if not answers.has_decisions:
        return figures
    # With no finding present and one not known, a row is neither normal nor abnormal.
    labelled = answers.marks[rows][:, (answers.marks != NOT_KNOWN).any(0)]
    is_normal, is_cleared = (labelled == 0).all(1), ~np.array(answers.result.flagged())[rows]
    known = is_normal | (labelled > 0).any(1)
    return figures | {
        "findings_missed": int(np.sum((codes == ABSENT) & (scored > 0))),
        "present": int(np.sum((codes == PRESENT) & (scored != NOT_KNOWN))),
        "wrongly_present": int(np.sum((codes == PRESENT) & (scored == 0))),
        **flag_rates(answers.result, is_normal[known], is_cleared[known], groups[known], unit),
    }


def _wrong(survey: Survey, answers: Answers) -> list[dict[str, Any]]:
    """The rows with a wrong decision, worst first: those cleared, and then other misses."""
    result, names = answers.result, np.array(answers.space.labels)
    flagged, labels, decisions = result.flagged(), result.label_names(), result.decision_names()
    # A cleared row has also missed the findings that the network lacks.
    is_missed = ((answers.codes == ABSENT) | ~np.array(flagged)[:, None]) & (answers.marks > 0)
    is_invented = (answers.codes == PRESENT) & (answers.marks == 0)
    gaps = np.where(is_missed | is_invented, abs(answers.marks - answers.probabilities), 0).max(1)
    rows = np.flatnonzero((is_missed | is_invented).any(1)).tolist()
    rows.sort(key=lambda row: (flagged[row], not is_missed[row].any(), -gaps[row]))
    return [
        survey.subject(row)
        | {
            "findings": names[answers.marks[row] > 0].tolist(),
            "missed": names[is_missed[row]].tolist(),
            "wrongly_present": names[is_invented[row]].tolist(),
            "label": labels[row],
            "flagged": flagged[row],
            "decision": decisions[row],
        }
        for row in rows
    ]


def _warnings(answers: Answers, unit: str) -> list[str]:
    names, is_held = np.array(answers.space.labels), answers.is_held
    has_some, lacks_some = (answers.marks > 0).any(0), (answers.marks == 0).any(0)
    untested, unheld = names[is_held & ~has_some].tolist(), names[~is_held].tolist()
    warnings = []
    if untested:
        hint = f"add {unit} of that"
        if pairs := lookalikes(untested, unheld):
            hint = "if {!r} is {!r}, make one an alias in the aggregator's --classes"
            hint = hint.format(*pairs[0])
        warnings.append(
            f"none of these {unit} has {listed(untested)}, so neither misses nor an AUC are "
            f"measured; {hint}"
        )
    if everywhere := names[is_held & has_some & ~lacks_some].tolist():
        warnings.append(f"none of these {unit} lacks {listed(everywhere)}, so there is no AUC")
    if unheld:
        warnings.append(
            f"no client labels {listed(unheld)}, so that has no figures, and its {unit} count as "
            "abnormal for the flag"
        )
    return warnings
