"""The heat map of a task that has no patches, against the score that it explains."""

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from coinfer.core.results import Result
from coinfer.images.covers import HIDDEN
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


def brushed(seed):
    """A grey surface with a grain, which is lit from one side."""
    random = np.random.default_rng(seed)
    grey = np.linspace(70, 170, SIDE) + random.normal(0, 5, (SIDE, SIDE))
    return grey.astype(np.uint8)[..., None].repeat(3, 2)


def inspected(pixels):
    """As a real head does, it takes a spot, an edge or a bald patch for a defect."""
    grey = pixels[..., 0].astype(float)
    steps = np.abs(np.diff(ndimage.uniform_filter(grey, (0, 5, 3)))).max((1, 2))
    grain = ndimage.uniform_filter(np.abs(np.diff(grey, axis=1)), (0, 10, 10)).min((1, 2))
    stain = 1 / (1 + np.exp(-0.4 * np.maximum(steps - 11, 5 * (2 - grain))))
    return Result("sum", LABELS, np.c_[1 - stain, stain], np.ones(len(pixels)), normal="good")


@pytest.mark.parametrize("seed", range(6))
def test_no_cover_looks_like_a_defect(seed):
    copies = Covered(SIDE).cut(Image.fromarray(pixels := brushed(seed)))
    assert (copies[0] == pixels).all()
    assert set(inspected(copies).label_names()) == {"good"}


@pytest.mark.parametrize("seed", range(12))
def test_a_faint_spot_is_found_by_a_head_that_any_edge_alarms(seed):
    pixels, cutting = brushed(seed), Covered(SIDE)
    row, column = np.random.default_rng(seed).integers(0, 6, 2)
    pixels[10 * row + 3 : 10 * row + 8, 10 * column + 3 : 10 * column + 7] -= 45
    heat = cutting.heatmap(inspected(cutting.cut(Image.fromarray(pixels))), (SIDE, SIDE))
    assert heat[row, column] == heat.max() > 0.5


def heat_for(odds):
    stain = 1 / (1 + np.exp(-np.asarray(odds, float)))
    result = Result("sum", LABELS, np.c_[1 - stain, stain], np.ones(len(stain)), normal="good")
    return Covered(SIDE).heatmap(result, (SIDE, SIDE))


@pytest.mark.parametrize("shift", [-1, 0, 3])
def test_each_cell_is_told_from_its_neighbours_whatever_all_covers_do_alike(shift):
    assert heat_for([5, *[5 - shift] * len(HIDDEN)]).max() < 1e-6
    for row, column in np.ndindex(6, 6):
        heat = heat_for([5, *(5 - shift - 4 * HIDDEN[:, row, column])])
        assert heat[row, column] == heat.max() > 0.99
        assert (heat > 0.99).sum() == 1


def test_nothing_is_hot_if_every_cover_raises_the_odds():
    assert not heat_for([2, *(6 - 3 * HIDDEN[:, 2, 2])]).any()


@pytest.mark.parametrize("side", [1, 2, 5, 7, 33])
@pytest.mark.parametrize("tone", [0, 131, 255])
def test_a_plain_image_of_any_size_stays_as_it_is(side, tone):
    copies = Covered(side).cut(Image.new("L", (9, 4), tone))
    assert copies.shape == (Covered.queries, side, side, 3)
    assert (copies == tone).all()
