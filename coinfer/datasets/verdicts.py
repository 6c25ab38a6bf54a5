"""Which classes are the good parts, and which names say that a part is bad."""

import re
from collections.abc import Sequence

from coinfer.core.kinds import GOOD
from coinfer.core.labels import label_key

_FILLERS = re.compile(r"(part|sample|piece|product|image|img|photo|picture)s?")
_DEFECT = r"(defect(s|ive)?|anomal(y|ies|ous)|damaged?|fault[sy]?|flaw(s|ed)?)"
_PASSED = r"(good|ok(ay)?|normal|pass(ed)?|accept(ed)?|conform(ing)?)"
_GOOD = re.compile(rf"{_PASSED}|(no[nt]?|un|without){_DEFECT}|{_DEFECT}(free|less)")
_BAD = re.compile(
    rf"{_DEFECT}|no?[nt]?{_PASSED}|abnormal|bad|ng|ko|fail(s|ed|ures?)?|reject(s|ed)?|scrap"
)


def _bare(name: str) -> str:
    """`Not-OK parts 2` is `notok`."""
    words = re.findall(r"[^\W\d_]+", label_key(name))
    return "".join(word for word in words if not _FILLERS.fullmatch(word))


def says_good(name: str, normal: str | None) -> bool:
    return label_key(name) == label_key(normal or GOOD) or bool(_GOOD.fullmatch(_bare(name)))


def says_bad(name: str, normal: str | None) -> bool:
    return bool(_BAD.fullmatch(_bare(name))) and not says_good(name, normal)


def good_classes(labels: Sequence[str], normal: str | None) -> list[str]:
    """The class `normal`, or else all that are called good, as sites have their own words."""
    named = [label for label in labels if label_key(label) == label_key(normal or GOOD)]
    return named or [label for label in labels if says_good(label, normal)]
