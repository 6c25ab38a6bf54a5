"""What an anomaly task's report needs beside the answers: the threshold, and the data's masks."""

import logging

import numpy as np

from coinfer.core.arrays import Floats
from coinfer.datasets.mask_files import marked
from coinfer.errors import BadImage, TooLarge
from coinfer.evaluation.anomaly.maps import cover_of
from coinfer.evaluation.survey import Survey
from coinfer.sdk.surveys import Surveyor

log = logging.getLogger(__name__)


def add_threshold_and_masks(survey: Survey, surveyor: Surveyor, rule: str) -> None:
    calibration = surveyor.gateway.json("GET", "/v1/calibration", params={"rule": rule})
    survey.threshold, survey.covers = calibration["threshold"], _covers(survey, surveyor)


def _covers(survey: Survey, surveyor: Surveyor) -> dict[int, Floats]:
    """A good image has no defect anywhere. A bad one counts only if its mask marks something."""
    source, split, indices = surveyor.source, surveyor.split, np.array(survey.indices)
    rows, is_good = indices.argsort(), source.is_good(split)[indices]
    bad, covers = rows[~is_good[rows]].tolist(), {}
    for row, mask in zip(bad, source.masks(split, indices[bad]), strict=True):
        try:
            if mask and (pixels := marked(mask)).any():
                covers[row] = cover_of(pixels, survey.maps[row])
        except (BadImage, TooLarge) as error:
            log.warning("skipped the mask of %r: %s", survey.names[row], error)
    good = np.flatnonzero(is_good).tolist() if covers else []
    return covers | {row: np.zeros_like(survey.maps[row]) for row in good}
