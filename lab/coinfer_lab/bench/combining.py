"""What every peer does with the models' answers: the product's rule, and a reply of its shape."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coinfer.aggregation.auto import auto
from coinfer.aggregation.votes import LabelSpace
from coinfer.core.answers import Answer
from coinfer.models.manifest import read_manifest
from coinfer_lab.simulation import voter_of


def roster_of(models: Sequence[Path]) -> LabelSpace:
    manifests = [read_manifest(model) for model in models]
    return LabelSpace([voter_of(str(row), model) for row, model in enumerate(manifests)])


def replies(label_space: LabelSpace, answers: Sequence[Answer]) -> list[dict[str, Any]]:
    """One for each image."""
    combined = auto(label_space.votes(answers))
    return [
        {
            "predictions": [
                {
                    "label": label_space.labels[row.index(max(row))],
                    "probability": max(row),
                    "probabilities": dict(zip(label_space.labels, row, strict=True)),
                }
            ],
            "rule": combined.rule,
            "asked": len(answers),
            "answered": len(answers),
        }
        for row in combined.probabilities.tolist()
    ]
