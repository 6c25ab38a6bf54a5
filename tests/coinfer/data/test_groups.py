import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coinfer.data.groups import group_ids, hold_out_whole


def test_a_copy_joins_the_groups_of_two_patients():
    pixels = np.array([1, 2, 2, 3, 4, 1, 5], np.uint8).reshape(-1, 1, 1, 1)
    groups = group_ids(pixels, np.array([10, 11, 12, 12, 13, 14, 15]))
    assert groups.tolist() == [0, 1, 1, 1, 2, 0, 3]


@given(st.integers(0, 999), st.integers(1, 300))
def test_no_group_is_split_and_no_class_is_lost(seed, count):
    random = np.random.default_rng(seed)
    groups = np.unique(random.integers(count, size=100), return_inverse=True)[1]
    targets, before = random.integers(8, size=100), random.random(100) < 0.3
    after = hold_out_whole(groups, targets, before, seed)
    assert not set(groups[after]) & set(groups[~after])
    assert set(targets[~after]) >= set(targets[~before])
    sizes = np.bincount(groups)
    assert (after == before)[sizes[groups] == 1].all()
    assert after.sum() <= before.sum() + sizes.max() / 2


def test_the_share_that_is_held_out_stays():
    groups = np.arange(640) // 16
    assert hold_out_whole(groups, groups % 2, np.arange(640) % 5 == 0, 0).sum() == 128
