"""What every peer does with the models' answers: the product's rule, and a reply of its shape."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coinfer.core.answers import Answer
from coinfer.models.manifest import read_manifest
from coinfer.strategies import AUTO, Cohort
from coinfer_lab.simulation import client_of


def cohort_of(models: Sequence[Path]) -> Cohort:
    manifests = [read_manifest(model) for model in models]
    return Cohort([client_of(str(row), model) for row, model in enumerate(manifests)])


def replies(cohort: Cohort, answers: Sequence[Answer]) -> list[dict[str, Any]]:
    """One for each image."""
    combined = AUTO(cohort.votes(answers))
    return [
        {
            "predictions": [
                {
                    "label": cohort.labels[row.index(max(row))],
                    "probability": max(row),
                    "probabilities": dict(zip(cohort.labels, row, strict=True)),
                }
            ],
            "rule": combined.rule,
            "asked": len(answers),
            "answered": len(answers),
        }
        for row in combined.probabilities.tolist()
    ]
