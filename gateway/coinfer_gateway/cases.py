"""Which upload, frame and case each row of a query is, and one answer for each upload and case."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.cases import band_of, members_of
from coinfer.core.results import Merged, Result
from coinfer.errors import InvalidInput

_LONGEST_ID = 200


@dataclass(frozen=True)
class Cases:
    """The caller's ids go back to it, and nowhere else."""

    ids: Sequence[str]
    """One for each upload."""
    sizes: Sequence[int] = ()
    """For each upload, the images of its whole case, where others go in other requests."""

    def check(self, uploads: int) -> None:
        for name, given in [("cases", self.ids), ("case_sizes", self.sizes or self.ids)]:
            if len(given) != uploads:
                raise InvalidInput(
                    f"`{name}` has {len(given)} values for {uploads} images; give one for each"
                )
        if not all(each.strip() and len(each) <= _LONGEST_ID for each in self.ids):
            raise InvalidInput(f"each id in `cases` needs 1 to {_LONGEST_ID} characters")


class Layout:
    """A file of several frames has a row for each, and is a case by itself."""

    def __init__(self, frames: Sequence[int], cases: Cases | None) -> None:
        """`frames` has the number of each upload's."""
        self._frames, self._uploads = frames, np.repeat(np.arange(len(frames)), frames)
        self._starts = np.cumsum(frames) - frames
        self._by_upload = np.array(list(map(band_of, frames)))[self._uploads]
        self._by_case, self.members = self._by_upload, dict[str, Integers]()
        if cases:
            ids = [cases.ids[upload] for upload in self._uploads.tolist()]
            sizes, self.members = Counter(ids), members_of(ids)
            for case, size in zip(cases.ids, cases.sizes, strict=False):
                sizes[case] = max(sizes[case], size)
            self._by_case = np.array([band_of(sizes[case]) for case in ids])
        self.bands = tuple(sorted({*self._by_upload.tolist(), *self._by_case.tolist()} - {0}))

    def by_upload(self, results: Sequence[Result]) -> Merged:
        """`results` are one rule's: for single images, and then for each of `bands`."""
        uploads = list(members_of(self._uploads.tolist()).values())
        return self._in_bands(results, self._by_upload).merged(uploads)

    def by_case(self, results: Sequence[Result]) -> Merged:
        return self._in_bands(results, self._by_case).merged(list(self.members.values()))

    def _in_bands(self, results: Sequence[Result], bands: Integers) -> Result:
        """Each row as the result for its band has it."""
        chosen = np.searchsorted([0, *self.bands], bands), np.arange(len(bands))
        tensors: dict[str, Any] = {
            name: np.stack([each.tensors[name] for each in results])[chosen]
            for name in results[0].tensors
        }
        return replace(results[0], **tensors)

    def frame_of(self, row: int, finding: str | None = None) -> dict[str, Any]:
        upload = self._uploads[row]
        return {"frame": row - int(self._starts[upload])} if self._frames[upload] > 1 else {}

    def place_of(self, row: int, finding: str | None = None) -> dict[str, Any]:
        return {"image": int(self._uploads[row]), **self.frame_of(row)}


@dataclass(frozen=True)
class Drivers:
    """What a reply says of the frames and images that drove its answers."""

    layout: Layout
    uploads: Merged
    cases: Merged | None
