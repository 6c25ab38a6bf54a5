import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.errors import InvalidInput
from coinfer.simulation.partitions import Partition

TARGETS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 120))


def classes(partition):
    return np.mean([len(set(TARGETS[shard.train])) for shard in partition.divide(TARGETS)])


@given(
    seed=st.integers(0, 1000),
    clients=st.integers(1, 12),
    kind=st.sampled_from([{"shards": 1}, {"shards": 5}, {"alpha": 0.3}, {"partition": "iid"}]),
)
def test_no_image_goes_to_two_places_and_a_fifth_is_held_out(seed, clients, kind):
    partition = Partition(clients=clients, seed=seed, **kind)
    shards = partition.divide(TARGETS)
    everything = np.concatenate(
        [part for shard in shards for part in (shard.train, shard.held_out)]
    )
    assert len(shards) == clients
    assert len(set(everything)) == len(everything) > len(TARGETS) - 5 * clients
    for shard in shards:
        assert len(shard.held_out) == (len(shard.train) + len(shard.held_out)) // 5
        assert set(TARGETS[shard.held_out]) <= set(TARGETS[shard.train])
    assert np.array_equal(partition.shard(TARGETS, clients - 1).train, shards[-1].train)


def test_fewer_shards_or_a_smaller_alpha_mean_fewer_classes():
    assert classes(Partition(shards=2)) < 4 < classes(Partition(shards=10)) < 9
    assert classes(Partition(alpha=0.1)) < 6 < 9 < classes(Partition(alpha=100))


def test_a_slot_past_the_end_draws_from_another_partition():
    partition = Partition(shards=5)
    first, extra = partition.shard(TARGETS, 0), partition.shard(TARGETS, 12)
    assert len(first.train) == len(extra.train)
    assert not np.array_equal(first.train, extra.train)


def test_with_no_partition_a_client_takes_everything():
    shard = Partition().shard(TARGETS, 0)
    assert (len(shard.train), len(shard.held_out)) == (960, 240)


def test_too_little_data_is_refused():
    with pytest.raises(InvalidInput, match="too few for 12 clients"):
        Partition(shards=5).divide(TARGETS[:50])
