"""The greedy k-centre selection of PatchCore, by matrix products.

One pass over all patches for each pick takes hours on a processor. While the farthest of a few
candidates is farther than any other patch was, it is the very pick that such a pass would give.
"""

from collections.abc import Callable

import numpy as np

from coinfer.core.arrays import Floats, Integers

_CANDIDATES, _ROWS = 4096, 16384


def farthest_first(
    points: Floats, count: int, progress: Callable[[float], None] = lambda done: None
) -> Integers:
    """`count` rows of `points: [points, width]`, each the farthest from those before it."""
    lengths, squares = np.square(points).sum(1), np.full(len(points), np.inf, points.dtype)
    picks, new = [0], [0]
    while len(picks) < count:
        centres = points[new]
        for start in range(0, len(points), _ROWS):
            own = squares[rows := slice(start, start + _ROWS)]
            nearest = (lengths[new] - 2 * points[rows] @ centres.T).min(1) + lengths[rows]
            np.minimum(own, nearest, out=own)
        squares[new] = -np.inf
        *few, last = np.argsort(-squares)[: _CANDIDATES + 1]
        own, candidates, new = squares[few], points[few], []
        while len(picks) + len(new) < count and own[best := own.argmax()] >= squares[last]:
            new.append(int(few[best]))
            own = np.minimum(own, np.square(candidates - candidates[best]).sum(1))
            own[best] = -np.inf
        picks += new
        progress(len(picks) / count)
    return np.array(picks)
