"""What every peer does with the models' answers: the product's rule, and a reply of its shape."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from coinfer.answers import Answer
from coinfer.models.manifest import read_manifest
from coinfer_aggregator.rules.auto import auto
from coinfer_aggregator.rules.votes import Roster
from coinfer_lab.simulation import voter_of


def roster_of(models: Sequence[Path]) -> Roster:
    manifests = [read_manifest(model) for model in models]
    return Roster([voter_of(str(row), model) for row, model in enumerate(manifests)])


def replies(roster: Roster, answers: Sequence[Answer]) -> list[dict[str, Any]]:
    """One for each image."""
    combined = auto(roster.votes(answers))
    return [
        {
            "predictions": [
                {
                    "label": roster.labels[row.index(max(row))],
                    "probability": max(row),
                    "probabilities": dict(zip(roster.labels, row, strict=True)),
                }
            ],
            "rule": combined.rule,
            "asked": len(answers),
            "answered": len(answers),
        }
        for row in combined.probabilities.tolist()
    ]
