import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from coinfer.core.answers import fault
from coinfer.data.catalog import open_source
from coinfer.errors import InvalidInput
from coinfer.learning.job import Job
from coinfer.learning.networks.pretrained import load_pretrained
from coinfer.learning.recipes.backbone import Head
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.runtime import Model
from tests.colours import colour_folder


@pytest.fixture
def transformers():
    return pytest.importorskip("transformers", reason="needs the extra `backbone`")


def test_a_network_in_a_local_folder_becomes_a_served_model(transformers, tmp_path):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[32], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "backbone")
    transformers.ConvNextImageProcessor().save_pretrained(tmp_path / "backbone")
    colour_folder(tmp_path / "data", ["red", "green", "blue"])
    data = open_source(str(tmp_path / "data")).load("train", 32)
    own = data.targets != 1
    settings = Training(recipe="backbone", backbone=str(tmp_path / "backbone"), input_size=32)
    job = Job(settings, data.take(np.flatnonzero(own)[::2]), data.take(np.flatnonzero(own)[1::2]))
    assert train_model(job, tmp_path / "model").held_out_accuracy == 1
    answer = Model(tmp_path / "model").answer(data.pixels)
    assert fault(answer, len(data), 3) is None
    assert answer.evidence[own].max(1).min() > answer.evidence[~own].max()


def test_a_folder_without_a_model_is_refused_in_one_line(transformers, tmp_path):
    with pytest.raises(InvalidInput, match=r"^cannot load the backbone .* give --backbone .*$"):
        load_pretrained(str(tmp_path), 32)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InvalidInput, match=r"pip install 'coinfer\[backbone\]'"):
        load_pretrained("any", 32)


def test_heads_of_one_image_and_of_many_give_evidence_on_one_scale():
    torch.manual_seed(0)
    centres = functional.normalize(torch.randn(2, 64))

    def images(label, count):
        return functional.normalize(centres[label] + 0.08 * torch.randn(count, 64))

    heads = [Head(images(0, 1), np.zeros(1, int), 2), Head(images(1, 500), np.ones(500, int), 2)]
    for label in (0, 1):
        queries = images(label, 50)
        own, other = (heads[c](queries)["evidence"][:, c] for c in (label, 1 - label))
        assert (own > other).all()
