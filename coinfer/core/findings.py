"""What is known of an image's findings, and what the network decides about each."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from coinfer.core.labels import LabelSpace, column_key

NO_FINDING = "no finding"
"""The label of an image that has none."""
MOST_FINDINGS = 100
"""That one site labels."""
_NONE = re.compile(
    r"(no|without)(acute|apparent|significant)?"
    r"(findings?|defects?|diseases?|(abnormalit|anomal|patholog)(y|ies))(detected|found|seen)?"
    r"|none|nil|nothing|normal|healthy|negative|unremarkable|nad|good|ok|defectfree"
)

Marks = NDArray[np.int8]
"""[images, findings]; 1 for present, 0 for absent, or `NOT_KNOWN`."""
NOT_KNOWN = -1

FINDING_DECISIONS = ("absent", "unsure", "present")
ABSENT, UNDECIDED, PRESENT = range(len(FINDING_DECISIONS))


def truths_of(marks: Marks, findings: Sequence[str]) -> list[str]:
    """Each image's truth as text, as a class's name is: JSON such as `{"cataract": 1}`.

    A name that comes twice is present if either is.
    """
    rows = (sorted(zip(row, findings, strict=True)) for row in marks.tolist())
    return [json.dumps({name: mark for mark, name in row if mark != NOT_KNOWN}) for row in rows]


def marks_of(truths: Sequence[str], findings: LabelSpace) -> Marks:
    """Findings outside the space are left out. Of two names for one finding, either makes it so."""
    rows = {}
    for truth in set(truths):
        known, row = json.loads(truth), np.full(len(findings.labels) + 1, NOT_KNOWN, np.int8)
        np.maximum.at(row, findings.positions(known), np.array([*known.values()], np.int8))
        rows[truth] = row[:-1]
    return np.array([rows[truth] for truth in truths], np.int8).reshape(len(truths), -1)


def findings_in(truths: Sequence[str]) -> LabelSpace:
    return LabelSpace(name for truth in dict.fromkeys(truths) for name in json.loads(truth))


@lru_cache(4 * MOST_FINDINGS)
def means_none(name: str) -> bool:
    return bool(_NONE.fullmatch(column_key(name)))
