import numpy as np
import pytest

from coinfer.images.decoding import encode_png
from coinfer.learning.settings import Training
from coinfer.simulation.partitions import Partition
from coinfer.strategies import RULES
from coinfer_lab import simulation
from coinfer_lab.simulation import Simulation
from tests.colours import colour_folder


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    training = Training(recipe="attack-class", epochs=10)
    partition = Partition(clients=3, shards=2)
    return Simulation("digits", training, partition, tmp_path_factory.mktemp("lab"))


def test_a_live_network_predicts_what_the_lab_does_from_the_same_models(lab, network):
    network.aggregator()
    network.gateway("--allow-rules")
    for slot in lab.slots:
        network.serve(lab.model(slot))
    network.wait_until_ready(3)
    pixels = lab.test().pixels[:60]
    votes = lab.votes(pixels)
    for rule in ("auto", "average", "confidence", "softmax", "entropy"):
        reply = network.predict(*map(encode_png, pixels), rule=rule, top_k=10).json()
        expected = RULES[rule](votes)
        assert (reply["rule"], reply["answered"]) == (expected.rule, 3)
        live = [[p["probabilities"][label] for label in votes.labels] for p in reply["predictions"]]
        assert np.array(live) == pytest.approx(expected.probabilities, abs=1e-4)
        labels = [votes.labels[best] for best in expected.probabilities.argmax(1)]
        assert [prediction["label"] for prediction in reply["predictions"]] == labels


def test_answers_are_computed_once_for_the_same_images(lab, monkeypatch):
    pixels = lab.test().pixels[:5]
    first = lab.votes(pixels)
    assert not np.array_equal(lab.votes(pixels[::-1]).confidence, first.confidence)
    monkeypatch.setattr(simulation, "Model", None)
    assert np.array_equal(lab.votes(pixels).confidence, first.confidence)


def test_only_options_that_a_recipe_reads_make_another_model(tmp_path):
    def key(**options):
        return Simulation("digits", Training(**options), Partition(shards=2), tmp_path).key

    assert key(recipe="plain") == key(recipe="plain", members=3, network="lenet")
    assert key(recipe="plain") != key(recipe="plain", epochs=3)
    assert key(recipe="ensemble") != key(recipe="ensemble", members=3)


def test_the_lab_holds_out_whole_patients(tmp_path):
    data = colour_folder(tmp_path / "data", ["red", "green"], 30)
    files = sorted(data.glob("*/*"))
    rows = [f"{file.relative_to(data)},{file.parent.name},{n // 3}" for n, file in enumerate(files)]
    (data / "labels.csv").write_text("\n".join(["file,label,patient", *rows]))
    simulation = Simulation(str(data), Training(), Partition(clients=2, partition="iid"), tmp_path)
    groups = simulation.source.groups("train")
    for shard in simulation.shards():
        assert len(shard.held_out)
        assert not set(groups[shard.train]) & set(groups[shard.held_out])
