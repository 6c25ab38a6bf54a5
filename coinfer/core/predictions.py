"""A result in the form that a reply gives it, one prediction for each image or case, and back."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.decisions import CLEARED, DECISIONS, FLAGGED, UNCLEARED, Missing
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import FINDING_DECISIONS
from coinfer.core.results import Merged, Result, join_results

RESULTS: dict[str, type[Result]] = {
    each.kind: each for each in (Result, FindingsResult, AnomalyResult)
}
"""By the kind of task."""
Locate = Callable[[int, str | None], dict[str, Any]]
"""The fields that say where a row came from, or with a finding's name its answer about that."""


def predictions_of(result: Result, rows: slice, top_k: int | None) -> list[dict[str, Any]]:
    """Their numbers are NumPy's."""
    labels, probabilities = result.labels, result.probabilities[rows]
    orders = (-result.ranked(rows)).argsort(1, kind="stable")[
        :, : min(top_k or len(labels), len(labels))
    ]
    predictions: list[dict[str, Any]] = [
        {
            "label": candidates[0],
            "probability": probability,
            "probabilities": {labels[column]: row[column] for column in order},
            "familiarity": familiarity,
            "candidates": candidates,
            "decision": decision,
        }
        for order, row, probability, familiarity, candidates, decision in zip(
            orders.tolist(),
            probabilities,
            result.label_probabilities(rows),
            result.familiarity[rows],
            result.candidate_names(rows),
            result.decision_names(rows),
            strict=True,
        )
    ]
    for name, values in result.fields(rows).items():
        for prediction, value in zip(predictions, values, strict=True):
            prediction[name] = value
    return predictions


def locate_drivers(
    predictions: list[dict[str, Any]], merged: Merged, rows: slice, locate: Locate
) -> None:
    """Add the images that drove them to the predictions for some rows of a merged result."""
    for prediction, driver in zip(predictions, merged.drivers[rows].tolist(), strict=True):
        prediction |= locate(driver, None)
    if merged.by_finding is not None:
        for prediction, drivers in zip(predictions, merged.by_finding[rows].tolist(), strict=True):
            for name, driver in zip(merged.result.labels, drivers, strict=True):
                prediction["findings"][name] |= locate(driver, name)


def result_of(prediction: Mapping[str, Any], normal: str) -> Result:
    """One row, from a prediction that has every probability, and the fields of its reply."""
    labels, findings = sorted(prediction["probabilities"]), prediction.get("findings")
    candidates = set(prediction["candidates"])
    tensors: dict[str, Any] = {
        "probabilities": np.array([[prediction["probabilities"][c] for c in labels]], np.float32),
        "familiarity": np.array([prediction["familiarity"]], np.float32),
        "decisions": np.array([DECISIONS.index(prediction["decision"])], np.uint8),
        "candidates": np.array([[label in candidates for label in labels]]),
    }
    if (flagged := prediction.get("flagged")) is not None:
        flag = (UNCLEARED if prediction["label"] == normal else FLAGGED) if flagged else CLEARED
        tensors["flags"] = np.array([flag], np.uint8)
    kind = Result
    if (anomaly := prediction.get("anomaly")) is not None:
        kind, tensors["anomaly"] = AnomalyResult, np.array([anomaly], np.float32)
    if findings:
        kind = FindingsResult
        codes = [FINDING_DECISIONS.index(findings[label]["decision"]) for label in labels]
        tensors["findings"] = np.array([codes], np.uint8)
    missing = (tuple(prediction.get(f"missing_{what}", ())) for what in ("clients", "classes"))
    return kind(
        rule=prediction["rule"],
        labels=labels,
        normal=normal,
        calibration=prediction["calibration"],
        missing=Missing(*missing),
        **tensors,
    )


def merged_prediction(parts: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A case's, from those of its parts. Each has the fields of its reply too."""
    joined = join_results([result_of(part, part["normal"]) for part in parts])
    merged = joined.merged([np.arange(len(parts))])

    def locate(row: int, finding: str | None) -> dict[str, Any]:
        own = parts[row] if finding is None else parts[row]["findings"].get(finding, parts[row])
        return {name: own.get(name) for name in ("image", "frame", "file")}

    locate_drivers(
        predictions := predictions_of(merged.result, slice(None), None), merged, slice(None), locate
    )
    whole = {"calibration": joined.calibration, "answered": min(part["answered"] for part in parts)}
    return parts[int(merged.drivers[0])] | plain(predictions[0]) | whole | joined.missing.to_json()


def plain(prediction: dict[str, Any]) -> dict[str, Any]:
    """The same with Python's numbers."""
    copy: dict[str, Any] = json.loads(json.dumps(prediction, default=float))
    return copy
