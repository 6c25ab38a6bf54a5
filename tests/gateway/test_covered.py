"""The heat map of a task that has no patches, against the score that it explains."""

import numpy as np
import pytest
from PIL import Image

from coinfer.core.results import Result
from coinfer_gateway.cuttings import Covered

SIDE, LABELS = 60, ("good", "stain")


def answers(pixels):
    """A linear head on how red the image is, on average."""
    redness = (pixels[..., 0].astype(float) - pixels[..., 2]).mean((1, 2))
    stain = 1 / (1 + np.exp(3 - 1.5 * redness))
    return Result("sum", LABELS, np.c_[1 - stain, stain], np.ones(len(pixels)), normal="good")


def heat_of(pixels):
    cutting = Covered(SIDE)
    return cutting.heatmap(answers(cutting.cut(Image.fromarray(pixels))), (SIDE, SIDE))


@pytest.mark.parametrize("seed", range(12))
def test_covering_the_hot_region_takes_the_answer_away(seed):
    random = np.random.default_rng(seed)
    pixels = random.integers(120, 136, (SIDE, SIDE, 1), np.uint8).repeat(3, 2)
    assert heat_of(pixels).max() < 0.1
    top, left = random.integers(0, SIDE - 9, 2)
    pixels[top : top + 9, left : left + 9] = 250, 30, 30
    heat = heat_of(pixels)
    is_hot = np.kron(heat > heat.max() / 2, np.ones((10, 10), bool))
    assert is_hot.mean() < 0.4

    def stain(covered):
        return answers(np.where(covered[..., None], 128, pixels)[None]).probabilities[0, 1]

    assert stain(is_hot) < 0.5 < 0.9 < stain(~is_hot)
