"""The report on an anomaly task. Each class but the normal one is a kind of defect."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import LabelSpace
from coinfer.evaluation import metrics
from coinfer.evaluation.anomaly.maps import peaks_on_defect, pixel_auc
from coinfer.evaluation.report import Report, fields_of, flag_rates, network_warnings
from coinfer.evaluation.survey import Survey


@dataclass(frozen=True)
class Parts:
    """A survey's answers beside its truths. The arrays are [rows]."""

    survey: Survey
    result: AnomalyResult
    is_bad: Mask
    is_flagged: Mask

    @classmethod
    def of(cls, survey: Survey) -> Self:
        result = survey.result()
        assert isinstance(result, AnomalyResult)
        is_bad = LabelSpace([result.normal]).positions(survey.truths) < 0
        return cls(survey, result, is_bad, np.array(result.flagged()))

    @property
    def has_flag(self) -> bool:
        return self.result.calibration != "none"


def make_report(survey: Survey, groups: Integers, sites: Sequence[str] = ()) -> Report:
    """`groups` and any `sites` have one for each row of the survey."""
    parts, unit, truths = Parts.of(survey), survey.unit, np.array(survey.truths)
    of_kinds = {kind: truths == kind for kind in sorted(set(truths[parts.is_bad].tolist()))}
    of_sites = {site: np.array(sites) == site for site in sorted(set(filter(None, sites)))}
    of_defect = "missed", "auc", "found_at_10_percent", "masks", "peak_on_defect"
    maps, covers = ([each[row] for row in survey.covers] for each in (survey.maps, survey.covers))
    return {
        **survey.counts(),
        "rule": next(iter(survey.guesses)),
        "calibration": parts.result.calibration,
        "threshold": survey.threshold,
        **_figures(parts, np.ones(len(groups), bool), groups),
        "pixel_auc": pixel_auc(maps, covers),
        "per_class": {
            kind: {unit: int(own.sum())}
            | {
                name: value
                for name, value in _figures(parts, own | ~parts.is_bad, groups).items()
                if name.startswith(of_defect)
            }
            for kind, own in of_kinds.items()
        },
        "sites": {
            site: {unit: int(own.sum())} | _figures(parts, own, groups)
            for site, own in of_sites.items()
        },
        "wrong": _wrong(parts),
        "skipped": survey.skipped,
        "incomplete": survey.incomplete,
        "warnings": network_warnings(survey, parts.result),
    }


def _figures(parts: Parts, rows: Mask, groups: Integers) -> Report:
    """On some rows. A figure that they cannot give is None."""
    survey, is_bad, scores = parts.survey, parts.is_bad[rows], parts.result.scores[rows]
    masked = [row for row in survey.covers if rows[row] and parts.is_bad[row]]
    on_defect = np.array([peaks_on_defect(survey.maps[row], survey.covers[row]) for row in masked])
    is_flagged, own = parts.is_flagged[rows], groups[rows]
    flag = flag_rates(parts.result, ~is_bad, ~is_flagged, own, survey.unit)
    flag |= fields_of(false_alarms=metrics.share(is_flagged[~is_bad], own[~is_bad]))
    if not parts.has_flag:
        flag |= {name: None for name in flag if name.startswith(("missed", "cleared", "false"))}
    return {
        **flag,
        **fields_of(auc=metrics.auc(is_bad, scores, own)),
        "found_at_10_percent": _found(scores[is_bad], scores[~is_bad]),
        "masks": len(masked),
        **fields_of(peak_on_defect=metrics.share(on_defect, groups[masked])),
    }


def _found(bad: Floats, good: Floats) -> float | None:
    """The share of bad scores over the lowest threshold that flags at most a tenth of the good."""
    if not (len(bad) and len(good)):
        return None
    return float(np.mean(bad > np.sort(good)[::-1][len(good) // 10]))


def _wrong(parts: Parts) -> list[dict[str, Any]]:
    """The missed ones from the lowest score, and then the false alarms from the highest."""
    scores, is_flagged = parts.result.scores, parts.is_flagged
    rows = np.flatnonzero(parts.has_flag & (is_flagged != parts.is_bad)).tolist()
    rows.sort(key=lambda row: (is_flagged[row], -scores[row] if is_flagged[row] else scores[row]))
    return [
        parts.survey.subject(row)
        | {
            "truth": parts.survey.truths[row],
            "flagged": bool(is_flagged[row]),
            "anomaly": float(scores[row]),
        }
        for row in rows
    ]
