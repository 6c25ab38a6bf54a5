"""A result in the form that a reply gives it, one prediction for each image."""

from typing import Any

from coinfer.core.results import Result


def predictions_of(result: Result, rows: slice, top_k: int | None) -> list[dict[str, Any]]:
    """Their numbers are NumPy's."""
    labels, probabilities = result.labels, result.probabilities[rows]
    orders = (-result.ranked(rows)).argsort(1, kind="stable")[
        :, : min(top_k or len(labels), len(labels))
    ]
    predictions: list[dict[str, Any]] = [
        {
            "label": labels[order[0]],
            "probability": row[order[0]],
            "probabilities": {labels[column]: row[column] for column in order},
            "familiarity": familiarity,
            "candidates": candidates,
            "decision": decision,
        }
        for order, row, familiarity, candidates, decision in zip(
            orders.tolist(),
            probabilities,
            result.familiarity[rows],
            result.candidate_names(rows),
            result.decision_names(rows),
            strict=True,
        )
    ]
    for prediction, flagged in zip(predictions, result.flagged(rows) or (), strict=False):
        prediction["flagged"] = flagged
    return predictions
