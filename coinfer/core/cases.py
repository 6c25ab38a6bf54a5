"""Cases: images that share a patient, a study or a part, and get one answer.

The worst of 200 slices is not the worst of two, so cases of like size are calibrated together. A
**band** numbers those sizes: 0 for one image, 1 for up to 4, 2 for up to 16, and so on.
"""

from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np

from coinfer.core.arrays import Integers

LAST_BAND = 6
"""It also has every case that is larger."""
_Case = TypeVar("_Case", bound=Hashable)


def band_of(images: int) -> int:
    return min(((images - 1).bit_length() + 1) // 2, LAST_BAND)


def rounded(images: int) -> int:
    """A case's size to within a quarter, and in the same band, so that a query has few sizes."""
    spare = max((images - 1).bit_length() - 3, 0)
    return min(((images - 1) >> spare << spare) + 1, 4**LAST_BAND + 1)


def sizes_of(band: int, seen: tuple[int, int] | None = None) -> str:
    """In words. `seen` are the least and the largest that it is for, `rounded`."""
    if seen and seen[1] <= 4**LAST_BAND:
        largest = seen[1] + 2 ** max((seen[1] - 1).bit_length() - 3, 0) - 1
        return f"{seen[0]} to {largest}" if seen[0] < largest else str(largest)
    least = 4 ** (band - 1) + 1
    return f"{least} or more" if band == LAST_BAND else f"{least} to {4**band}"


def members_of(cases: Iterable[_Case]) -> dict[_Case, Integers]:
    """The rows of each case, from each row's case, in the order of their first rows."""
    rows: dict[_Case, list[int]] = {}
    for row, case in enumerate(cases):
        rows.setdefault(case, []).append(row)
    return {case: np.array(own) for case, own in rows.items()}
