"""Cases: images that share a patient, a study or a part, and get one answer.

The worst of 200 slices is not the worst of two, so cases of like size are calibrated together. A
**band** numbers those sizes: 0 for one image, 1 for up to 4, 2 for up to 16, and so on.
"""

from collections.abc import Collection, Hashable, Iterable
from typing import TypeVar

import numpy as np

from coinfer.core.arrays import Integers

LAST_BAND = 6
"""It also has every case that is larger."""
Sizes = tuple[int, int]
"""The least and the largest of some cases of one band, each `rounded`."""
_Case = TypeVar("_Case", bound=Hashable)


def band_of(images: int) -> int:
    return min(((images - 1).bit_length() + 1) // 2, LAST_BAND)


def rounded(images: int) -> int:
    """A case's size to within a quarter, and in the same band, so that a query has few sizes."""
    spare = max((images - 1).bit_length() - 3, 0)
    return min(((images - 1) >> spare << spare) + 1, 4**LAST_BAND + 1)


def span_of(sizes: Collection[int]) -> Sizes:
    return rounded(min(sizes)), rounded(max(sizes))


def sizes_in_words(sizes: Sizes) -> str:
    least, largest = sizes
    if largest > 4**LAST_BAND:
        return f"{least} or more"
    largest += 2 ** max((largest - 1).bit_length() - 3, 0) - 1
    return f"{least} to {largest}" if least < largest else str(largest)


def members_of(cases: Iterable[_Case]) -> dict[_Case, Integers]:
    """The rows of each case, from each row's case, in the order of their first rows."""
    rows: dict[_Case, list[int]] = {}
    for row, case in enumerate(cases):
        rows.setdefault(case, []).append(row)
    return {case: np.array(own) for case, own in rows.items()}
