import pytest
import torch
from torch import nn

from coinfer.learning.networks import build_network
from coinfer.models.manifest import Manifest
from coinfer_lab.fedavg import fedavg
from coinfer_lab.traffic import break_even, fedavg_bytes, query_bytes


def zero():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def add(network, amount, number):
    network.weight.detach().add_(amount)


def add_noise(network, amount, number):
    add(network, amount * torch.rand(()), number)


@pytest.mark.parametrize(("weights", "expected"), [(None, [3, 6]), ([3, 1], [2, 4])])
def test_each_client_starts_a_round_from_the_last_average(weights, expected):
    network = zero()
    scores = fedavg(network, [1, 5], 2, add, lambda done: network.weight.item(), weights=weights)
    assert scores == expected


def test_a_run_that_was_cut_short_goes_on_to_the_same_end(tmp_path):
    whole, resumed, rounds = zero(), zero(), []
    fedavg(whole, [1, 5], 4, add_noise)
    fedavg(zero(), [1, 5], 2, add_noise, checkpoint=tmp_path / "saved")
    history = fedavg(resumed, [1, 5], 4, add_noise, rounds.append, checkpoint=tmp_path / "saved")
    assert resumed.weight.item() == whole.weight.item()
    assert rounds == [3, 4]
    assert history == [None] * 4


def test_traffic_is_the_payload_and_a_little_framing():
    model = Manifest(labels=tuple("0123456789"), counts=[1] * 10, input_size=32, recipe="plain")
    training = fedavg_bytes(build_network("lenet", 10, 32), clients=12, rounds=50)
    assert 0 < training / (2 * 12 * 50) - 62_006 * 4 < 20
    assert 0 < query_bytes([model] * 12) / 12 - (32 * 32 * 3 + 11 * 4) < 120
    assert break_even(1001, 100) == 11
