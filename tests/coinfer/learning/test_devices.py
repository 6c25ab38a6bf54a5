"""The decisions about a GPU, on fakes of what torch reports."""

from types import SimpleNamespace

import pytest
import torch

from coinfer.errors import InvalidInput
from coinfer.learning.devices import choose_device, gpu_turns, has_kernels

BUILD = ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"]


@pytest.fixture
def install(monkeypatch):
    def install(capability, gigabytes=8):
        major, minor = capability or (0, 0)
        card = SimpleNamespace(
            name="a card", uuid="1f", major=major, minor=minor, total_memory=gigabytes * 10**9
        )
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capability))
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: BUILD)
        choose_device.cache_clear()

    yield install
    choose_device.cache_clear()


def test_a_binary_serves_its_generation_and_ptx_all_later_cards():
    cards = [(6, 1), (7, 0), (7, 5), (8, 9), (9, 0), (9, 1), (10, 3), (11, 0), (12, 0), (13, 0)]
    lacking = [card for card in cards if not has_kernels(card, BUILD)]
    assert lacking == [(6, 1), (7, 0), (9, 1), (11, 0)]


def test_auto_takes_the_cpu_and_says_why_where_cuda_is_refused(install, caplog):
    install((8, 6))
    assert [choose_device(each).type for each in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]
    install(None)
    assert choose_device("auto").type == "cpu"
    assert not caplog.text
    with pytest.raises(InvalidInput, match="finds no GPU"):
        choose_device("cuda")
    install((6, 1))
    assert choose_device("auto").type == "cpu"
    assert "no kernels for a card (sm_61)" in caplog.text
    with pytest.raises(InvalidInput, match=r"no kernels.*--device cpu"):
        choose_device("cuda")


def test_as_many_trainers_share_a_gpu_as_fit_its_memory(install):
    install((8, 6), gigabytes=8)
    assert [len(gpu_turns("auto", size)) for size in (32, 128, 512)] == [5, 2, 1]
    assert gpu_turns("cpu", 32) == []
