"""What a calibration makes of the images that it was fitted on, as JSON and in words."""

from typing import Any

import numpy as np

from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.arrays import Mask
from coinfer.core.decisions import CLEARED, DECISIONS, SURE
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import ABSENT, NOT_KNOWN, PRESENT, marks_of
from coinfer.core.kinds import ANOMALY, MULTI_LABEL
from coinfer.core.labels import LabelSpace, listed
from coinfer.decisions.anomaly.fitting import sides
from coinfer.decisions.calibration import Aims
from coinfer.decisions.deciding import Fit
from coinfer.decisions.observations import Observations, images_needed


def _mean(values: Mask) -> float | None:
    return float(values.mean()) if len(values) else None


def summary_of(fit: Fit, seen: Observations) -> dict[str, Any]:
    calibration, result, labels = fit.calibration, fit.result, seen.cohort.labels
    more = {}
    if isinstance(result, FindingsResult):
        marks, codes = marks_of(seen.truths, seen.cohort.label_space), result.codes()
        is_right = ((marks == NOT_KNOWN) | ((codes == PRESENT) == (marks > 0))).all(1)
        is_normal, images = (marks <= 0).all(1), (marks > 0).sum(0)
        absent = (
            _mean(own[known == 0] == ABSENT) for own, known in zip(codes.T, marks.T, strict=True)
        )
        more = {"absent": dict(zip(labels, absent, strict=True))}
    elif isinstance(result, AnomalyResult):
        is_normal, is_bad = sides(seen.truths, calibration.normal)
        result, is_normal = (
            result.of_images(np.flatnonzero(is_normal | is_bad)),
            is_normal[is_normal | is_bad],
        )
        is_right, labels = (result.flags == CLEARED) == is_normal, tuple(result.labels)
        images = np.array([is_normal.sum(), is_bad.sum()])
    else:
        is_right = result.probabilities.argmax(1) == seen.targets
        is_normal = LabelSpace([calibration.normal]).positions(seen.truths) == 0
        images = np.bincount(seen.targets[seen.targets >= 0], minlength=len(labels))
    assert result.decisions is not None
    shares = np.bincount(result.decisions, minlength=len(DECISIONS)) / len(is_right)
    same = {
        *Aims.model_fields,
        "kind",
        "images",
        "temperature",
        "levels",
        "flag_level",
        "threshold",
    }
    return {
        "clients": list(calibration.clients),
        "decisions": dict(zip(DECISIONS[1:], shares[1:].tolist(), strict=True)),
        "sure_accuracy": _mean(is_right[result.decisions == SURE]),
        "never_sure": fit.decider.never_sure,
        "class_images": dict(zip(labels, images.tolist(), strict=True)),
        "cleared": None if result.flags is None else _mean(result.flags[is_normal] == CLEARED),
        "cases": fit.decider.status().cases,
        **calibration.model_dump(include=same),
        **more,
    }


def sure_lines(summary: dict[str, Any]) -> list[str]:
    """What the flag finds, how often `sure` is right, and each class that never is."""
    has_findings = summary["kind"] == MULTI_LABEL
    lines = _finding_lines(summary) if has_findings else _flag_lines(summary)
    reasons = summary["never_sure"]
    if summary["kind"] == ANOMALY and len(reasons) > len(whys := set(reasons.values())):
        lines.append(f"No answer is `sure`: {whys.pop()}.")
        reasons = {}
    elif summary["sure_accuracy"] is None:
        lines.append("No answer is `sure` on these images.")
    else:
        lines.append(f"`sure` is right {summary['sure_accuracy']:.1%} of the time on these images.")
    never = "`present`" if has_findings else "`sure`"
    lines += [f"{name!r} is never {never}: {why}." for name, why in reasons.items()]
    return lines + [
        f"Cases of {sizes} images have their own calibration, from {count} of them."
        for sizes, count in summary["cases"].items()
    ]


def _flag_lines(summary: dict[str, Any]) -> list[str]:
    normal, level = summary["normal"], summary["flag_level"]
    if level is None and summary["threshold"] is not None:
        return [
            f"A score above {summary['threshold']:.3f} is flagged, as at most "
            f"{100 * summary['error']:g}% of good parts are. With bad ones, it keeps to --miss."
        ]
    if level is None:
        return [f"Every image is {normal!r}, so the flag clears nothing; add some others."] * bool(
            normal
        )
    line = f"The flag finds {level:.1%} of what is not {normal!r}."
    if summary["threshold"] is not None:
        line = f"A score above {summary['threshold']:.3f} is flagged. {line}"
    if level < 1 - summary["miss"]:
        needed = images_needed(summary["miss"])
        line += f" For --miss, it needs {needed} such images, from as many patients or lots."
    if summary["cleared"] is not None:
        line += f" It clears {summary['cleared']:.1%} of the images that are."
    return [line]


def _finding_lines(summary: dict[str, Any]) -> list[str]:
    lines = [
        f"`absent` misses at most {100 * summary['miss']:g}% of the images that have a finding."
    ]
    levels = summary["levels"]
    if few := [name for name in levels if levels[name] < 1 - summary["miss"]]:
        lines[0] += (
            f" For {listed(few)} that is an estimate, as a promise needs "
            f"{images_needed(summary['miss'])} images of each, from as many patients."
        )
    if never := [name for name in levels if levels[name] == 1]:
        lines.append(
            f"Too few images or patients have {listed(never)} to ever call that absent, so every "
            "image is flagged; add some, or leave it out of the task's --classes."
        )
    elif unlabelled := summary.get("unlabelled"):
        lines.append(f"No site labels {listed(unlabelled)}. Until one does, no image is cleared.")
    elif summary["cleared"] is not None:
        lines.append(f"The flag clears {summary['cleared']:.1%} of the images with no finding.")
    return lines
