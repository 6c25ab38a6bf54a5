"""Who asked about the images of a query."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

# No key's name has brackets.
ANONYMOUS, SHARED_KEY, AUDITOR, PROBE = "(anonymous)", "(api-key)", "(auditor)", "(probe)"
CALIBRATION = "(calibration)"
"""An aggregator, which asks about the images that it keeps."""
UNKNOWN = "(unknown)"
"""The caller did not say, as one that calls a client's own port may not."""

_random = random.Random()


def new_request_id() -> str:
    """Unique, and no secret."""
    return f"{_random.getrandbits(80):020x}"


class Origin(NamedTuple):
    user: str
    images: int
    request_ids: Sequence[str] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Origins:
    """Consecutive runs that cover a query's images."""

    runs: Sequence[Origin] = ()

    @classmethod
    def of(cls, user: str, images: int) -> "Origins":
        """Of a query that came through no gateway."""
        return cls([Origin(user, images, [new_request_id()])])

    def of_images(self, start: int, stop: int) -> "Origins":
        runs, first = [], 0
        for run in self.runs:
            if (images := min(stop, first + run.images) - max(start, first)) > 0:
                runs.append(run._replace(images=images))
            first += run.images
        return Origins(runs)

    def rows(self) -> list[range]:
        """The images of each run."""
        ends = accumulate((run.images for run in self.runs), initial=0)
        return [range(start, stop) for start, stop in pairwise(ends)]

    def by_user(self) -> list[Origin]:
        images: dict[str, int] = {}
        ids: dict[str, list[str]] = {}
        for user, count, request_ids in self.runs:
            images[user] = images.get(user, 0) + count
            ids.setdefault(user, []).extend(request_ids)
        return [Origin(user, count, ids[user]) for user, count in images.items()]


NO_ORIGINS = Origins()
