"""How well heat maps lie on the defects that masks mark. A map is [rows, columns] of cells."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from coinfer.core.arrays import Floats, Mask

_STEPS = 1000
"""A reply gives a map to three decimals."""


def cover_of(mask: Mask, heat: Floats) -> Floats:
    """The share of each of a map's cells that `mask: [height, width]` marks."""
    picture = Image.fromarray(mask.astype(np.float32))
    return np.asarray(picture.resize((heat.shape[1], heat.shape[0]), Image.Resampling.BOX))


def peaks_on_defect(heat: Floats, cover: Floats) -> bool:
    """Whether the hottest cell touches the mask. A map that is 0 throughout has no peak.

    A map is cut off at 1, so of several hottest cells the middle of their largest region counts.
    """
    regions, _ = ndimage.label(heat == heat.max(), np.ones((3, 3)))
    cells = np.argwhere(regions == 1 + np.bincount(regions.ravel())[1:].argmax())
    row, column = cells[np.square(cells - cells.mean(0)).sum(1).argmin()]
    return bool(heat.max() > 0 and cover[row, column] > 0)


def pixel_auc(maps: Sequence[Floats], covers: Sequence[Floats]) -> float | None:
    """Of the marked pixels against all others, where each has the value of its cell."""
    areas = np.zeros((2, _STEPS + 1))
    for heat, cover in zip(maps, covers, strict=True):
        steps = (_STEPS * heat).round().astype(int).ravel()
        for area, shares in zip(areas, (1 - cover.clip(0, 1), cover), strict=True):
            area += np.bincount(steps, shares.ravel(), len(area))
    if not areas.any(1).all():
        return None
    is_marked, step = np.indices(areas.shape).reshape(2, -1)
    return float(roc_auc_score(is_marked, step, sample_weight=areas.ravel()))
