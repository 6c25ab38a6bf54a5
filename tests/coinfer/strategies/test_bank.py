import tracemalloc

import numpy as np
import pytest

from coinfer.errors import InvalidInput
from coinfer.strategies.head import HEAD
from coinfer.strategies.patches.bank import SPREAD, Bank, smoothed, tile_scores
from coinfer.strategies.patches.centres import BANK_PATCHES, Sample, centres_of
from coinfer.strategies.patches.head import PatchesHead

SEEDS = pytest.mark.parametrize("seed", range(5))


def patches(random, count, depth=64):
    return random.normal(128, SPREAD, (count, depth)).clip(0, 255).astype(np.uint8)


@SEEDS
def test_a_distance_is_that_to_the_nearest_patch(seed):
    random = np.random.default_rng(seed)
    bank, query = patches(random, 40), patches(random, 600)
    nearest = np.linalg.norm(query[:, None] - bank.astype(float), axis=2).min(1)
    np.testing.assert_allclose(Bank(bank).distances(query), nearest / (8 * SPREAD), rtol=1e-6)


@SEEDS
def test_the_least_over_sites_is_one_pooled_bank_above_their_floors(seed):
    random = np.random.default_rng(seed)
    query = patches(random, 3 * 64, 384)
    banks = [patches(random, count, 384) for count in random.integers(1, 200, 3)]
    pooled = Bank(np.vstack(banks)).distances(query).reshape(3, 64)
    floors = np.quantile(pooled, random.uniform(0.1, 0.6, 3)).astype(np.float32)
    heads = (PatchesHead(np.ones(1), *each) for each in zip(banks, floors, strict=True))

    least = np.min([head.distances(query.reshape(3, -1)) for head in heads], 0)
    is_above = pooled >= floors.max()
    np.testing.assert_array_equal(least[is_above], pooled[is_above])
    assert (least >= np.maximum(pooled, floors.min())).all()


@SEEDS
@pytest.mark.parametrize("function", [smoothed, tile_scores])
def test_no_map_or_score_falls_when_a_distance_rises(seed, function):
    random = np.random.default_rng(seed)
    low = random.random((4, 256), np.float32)
    high = low + random.random(low.shape, np.float32) * (random.random(low.shape) < 0.05)
    assert (function(high, 16) >= function(low, 16)).all()
    assert (function(high, 16) > function(low, 16)).any()


def test_a_stored_head_is_small_and_answers_its_own_patches_with_its_floor(tmp_path):
    own = patches(np.random.default_rng(0), 4096)
    PatchesHead.of_sample(own, 16).save(tmp_path)
    content = (tmp_path / HEAD).read_bytes()
    head = PatchesHead.from_bytes(content)

    distances = head.reply("features", own.reshape(16, -1))["distances"]
    assert len(content) < 64 * BANK_PATCHES + 300
    assert distances.min() == head.floor > 0.5
    assert np.mean(distances == head.floor) == pytest.approx(0.99, abs=0.002)
    with pytest.raises(InvalidInput, match="bytes"):
        head.reply("features", own.reshape(16, -1) / 255)


def test_centres_find_every_kind_of_patch_even_beside_a_plain_background():
    random = np.random.default_rng(0)
    kinds = patches(random, 8).clip(10, 245)
    noisy = (kinds.repeat(50, 0) + random.integers(-9, 10, (400, 64))).astype(np.uint8)
    codes = random.permutation(np.vstack([noisy, np.full((4000, 64), 128, np.uint8)]))
    centres = centres_of(codes, 48)
    assert len(centres) <= 48
    assert Bank(centres).distances(codes).max() < 0.3


def test_a_sample_is_bounded_and_even():
    random, sample, used = np.random.default_rng(0), Sample(2000), []
    tracemalloc.start()
    for image in range(101):
        sample.add(patches(random, 500), image)
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()

    codes, images = sample.drawn()
    assert max(used[50:]) < 1.1 * max(used[:20])
    assert len(codes) == 2000
    assert images.mean() == pytest.approx(50, abs=2)
