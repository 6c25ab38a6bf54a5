"""A site's model against the network, by each finding's AUC on the same images."""

from collections.abc import Sequence

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.findings import NOT_KNOWN, Marks
from coinfer.core.labels import LabelSpace
from coinfer.evaluation.findings.answers import Answers
from coinfer.evaluation.metrics import mean_auc
from coinfer.evaluation.report import Report, fields_of
from coinfer.evaluation.survey import Survey


def compare(
    survey: Survey, labels: Sequence[str], scores: Floats, groups: Integers, held: Sequence[str]
) -> Report:
    """The model's `scores` are [images, labels]. The means are of the findings that both have."""
    answers = Answers.of(survey)
    names = answers.space.labels
    # A finding that neither the data nor the network has goes to a last column, which is not read.
    alone = np.zeros((len(scores), len(names) + 1))
    alone[:, answers.space.positions(labels)] = scores
    is_ours, is_theirs = (LabelSpace(own).positions(names) >= 0 for own in (labels, held))

    def figures(chosen: Mask, images: int) -> Report:
        def among(findings: Mask) -> Marks:
            return np.where(chosen & findings, answers.marks, NOT_KNOWN).astype(np.int8)

        network = answers.probabilities
        return {
            "images": images,
            "alone": mean_auc(among(is_ours), alone, groups).value,
            "network": mean_auc(among(is_theirs), network, groups).value,
            **fields_of(gain=mean_auc(among(is_ours & is_theirs), network, groups, less=alone)),
        }

    return figures(is_ours & is_theirs, len(groups)) | {
        "classes": {
            name: figures(np.arange(len(names)) == column, int(np.sum(marks > 0)))
            for column, (name, marks) in enumerate(zip(names, answers.marks.T, strict=True))
            if (marks != NOT_KNOWN).any()
        }
    }
