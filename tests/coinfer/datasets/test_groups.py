import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from coinfer.datasets.groups import counted_once, group_ids, hold_out_whole
from coinfer.datasets.sides import hold_out_for_good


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


@given(st.integers(0, 999), st.booleans(), st.none() | st.integers(1, 3))
def test_removing_one_unit_of_epsilon_changes_nothing_else_that_is_trained_on(seed, named, cap):
    random = np.random.default_rng(seed)
    pixels = random.integers(25, size=(60, 1, 1, 1), dtype=np.uint8)
    targets, groups = random.integers(2, size=60), random.integers(12, size=60)
    units, owners = (groups, groups) if named else (np.arange(60), np.full(60, -1))

    def trained_on(rows):
        keys = [str(pixels[row].item()) for row in rows]
        names = [f"patient {group}" * named for group in groups[rows]]
        rows = rows[~hold_out_for_good(keys, names, units[rows], {}, 0.3, seed)]
        rows = rows[counted_once(pixels[rows], targets[rows], owners[rows], cap)]
        kept = [(pixels[row].item(), targets[row], owners[row]) for row in rows]
        assert len(set(kept)) == len(kept)
        return set(kept)

    whole, rest = trained_on(np.arange(60)), trained_on(np.flatnonzero(units != units[0]))
    assert rest <= whole
    assert {owner for _, _, owner in whole - rest} <= {owners[0]}
    assert len(whole - rest) <= ((cap or 60) if named else 1)


def test_copies_and_groups_stay_together_and_the_share_holds():
    keys, rows = [str(row // 2) for row in range(4000)], np.arange(4000)
    by_content = hold_out_for_good(keys, [""] * 4000, rows, {}, 0.2, seed=0)
    by_group = hold_out_for_good(keys, list(map(str, rows // 4)), rows // 4, {}, 0.2, seed=0)
    assert not by_content.reshape(-1, 2).std(1).any()
    assert not by_group.reshape(-1, 4).std(1).any()
    assert 0.17 < by_content.mean() < 0.23
    assert (by_content != hold_out_for_good(keys, [""] * 4000, rows, {}, 0.2, seed=1)).any()


def test_a_black_slice_in_every_volume_links_no_patients():
    pixels = np.arange(12, dtype=np.uint8).reshape(12, 1, 1, 1)
    pixels[::3] = 0
    assert len(set(group_ids(pixels, np.arange(12) // 3))) == 4
    assert len(set(group_ids(pixels, np.arange(12)))) == 9
