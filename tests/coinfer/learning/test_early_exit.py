import numpy as np
import pytest
import torch

from coinfer.core.answers import fault
from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from coinfer.learning.loading import make_job
from coinfer.learning.networks.exits import BRANCHY
from coinfer.learning.recipes.early_exit import joint_loss
from coinfer.learning.settings import Training
from coinfer.learning.training import run_recipe, train_model
from coinfer.models.runtime import Model
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot
from coinfer_lab.early_exit.training import without_exits


@pytest.mark.parametrize(("name", "exits"), [("cnn", 2), ("alexnet", 3), ("resnet18", 2)])
@pytest.mark.parametrize("size", [16, 75])
def test_networks_have_the_exits_of_the_paper_at_any_input_size(name, exits, size):
    network, images = BRANCHY[name](7, size), torch.zeros(2, 3, size, size)
    assert network(images).shape == (exits, 2, 7)
    assert torch.equal(without_exits(network)(images), network(images)[-1:])


def test_early_exits_share_lambda_and_the_last_has_the_rest():
    logits = torch.tensor([[[0.5, 0.5]], [[0.25, 0.75]], [[0.8, 0.2]]]).log()
    expected = -0.15 * np.log(0.5) - 0.15 * np.log(0.25) - 0.7 * np.log(0.8)
    assert joint_loss(logits, torch.tensor([0]), 0.3).item() == pytest.approx(expected)


def test_serving_runs_the_later_layers_only_for_the_unsure_images_of_a_batch(tmp_path):
    settings = Training(recipe="early-exit", epochs=4, exit_threshold=0.9)
    job = make_job(open_source("digits"), settings, Slot(Partition()))
    assert train_model(job, tmp_path / "model").held_out_accuracy > 0.8
    model, reached = Model(tmp_path / "model"), []
    last = model._graphs[-1]
    model._graphs[-1] = lambda features: reached.append(len(features)) or last(features)
    answer = model.answer(job.held_out.pixels)
    assert fault(answer, len(job.held_out), 10) is None
    assert 0 < sum(reached) == (answer.exits == 1).sum() < len(job.held_out)
    assert answer.probabilities[answer.exits == 0].max(1).min() >= 0.9


def test_a_network_without_exits_is_refused_with_those_that_have_them():
    settings = Training(recipe="early-exit", network="lenet")
    with pytest.raises(InvalidInput, match="cnn, alexnet, resnet18"):
        run_recipe(make_job(open_source("digits"), settings, Slot(Partition(shards=2))))
