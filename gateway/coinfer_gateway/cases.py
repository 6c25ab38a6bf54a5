"""Which upload, frame and case each row of a query is of, and one answer for each of those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from coinfer.core.cases import members_of, rounded
from coinfer.core.results import Merged, Result
from coinfer.errors import InvalidInput
from coinfer_gateway.cuttings import Size, Whole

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


class Shape(NamedTuple):
    """Of an upload. It has a row of the query for each piece of each frame."""

    frames: int = 1
    pieces: int = 1

    @property
    def rows(self) -> int:
        return self.frames * self.pieces


class Layout:
    """A file of several frames is a case by itself."""

    def __init__(self, shapes: Sequence[Shape], cutting: Whole, cases: Cases | None) -> None:
        self.shapes, self.cutting = shapes, cutting
        self.sizes: dict[int, Size] = {}
        """Of each upload, upright, where its cutting reads that."""
        rows = [shape.rows for shape in shapes]
        self._uploads, self._starts = np.repeat(np.arange(len(rows)), rows), np.cumsum(rows) - rows
        self._deciding = [
            (start + np.arange(shape.rows)).reshape(shape)[:, cutting.deciding].ravel()
            for start, shape in zip(self._starts, shapes, strict=True)
        ]
        self._by_upload = self._by_case = [rounded(shape.frames) for shape in shapes]
        self.members = members_of(cases.ids if cases else ())
        """The uploads of each case."""
        if cases:
            sizes = {c: sum(shapes[each].frames for each in own) for c, own in self.members.items()}
            for case, size in zip(cases.ids, cases.sizes, strict=False):
                sizes[case] = max(sizes[case], size)
            self._by_case = [rounded(sizes[case]) for case in cases.ids]
        self.case_sizes = tuple(sorted({*self._by_upload, *self._by_case} - {1}))

    def by_upload(self, results: Sequence[Result]) -> "Driven":
        """`results` are one rule's: for single images, and then for each of `case_sizes`."""
        rows = self._by_size(results, self._by_upload)
        return Driven(self, rows, rows.merged(self._deciding))

    def by_case(self, results: Sequence[Result]) -> "Driven":
        rows, deciding = self._by_size(results, self._by_case), self._deciding
        cases = [np.concatenate([deciding[each] for each in own]) for own in self.members.values()]
        return Driven(self, rows, rows.merged(cases))

    def _by_size(self, results: Sequence[Result], sizes: Sequence[int]) -> Result:
        """Each row as the result for its upload's size of case has it."""
        own = np.searchsorted([1, *self.case_sizes], sizes)[self._uploads]
        tensors: dict[str, Any] = {
            name: np.stack([each.tensors[name] for each in results])[own, np.arange(len(own))]
            for name in results[0].tensors
        }
        return replace(results[0], **tensors)

    def place_of(self, row: int) -> tuple[int, int, slice]:
        """A row's upload, its frame, and the rows of that frame."""
        upload = int(self._uploads[row])
        start, pieces = int(self._starts[upload]), self.shapes[upload].pieces
        frame = (row - start) // pieces
        return upload, frame, slice(start + frame * pieces, start + (frame + 1) * pieces)


@dataclass(frozen=True)
class Driven:
    """One answer for each upload or for each case, and the rows that gave it."""

    layout: Layout
    rows: Result
    merged: Merged

    def origin(self, row: int, image: bool = True, heatmap: bool = False) -> dict[str, Any]:
        """What a reply says of the row that drove an answer."""
        layout, (upload, frame, pieces) = self.layout, self.layout.place_of(row)
        fields: dict[str, Any] = {"image": upload} if image else {}
        if layout.shapes[upload].frames > 1:
            fields["frame"] = frame
        if heatmap:
            heat = layout.cutting.heatmap(
                self.rows.of_images(pieces), layout.sizes.get(upload, (1, 1))
            )
            fields["heatmap"] = heat.astype(float).round(3).tolist()
        return fields

    def receipts(self) -> list[str] | None:
        """For each answer, those of all the pieces of its driving frame."""
        if (receipts := self.rows.receipts) is None:
            return None
        return [
            receipts[self.layout.place_of(row)[2]].tobytes().hex()
            for row in self.merged.drivers.tolist()
        ]
