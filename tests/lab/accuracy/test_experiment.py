import json
from dataclasses import replace

import pytest

from coinfer.errors import InvalidInput
from coinfer.learning.settings import Training
from coinfer.simulation.partitions import Partition
from coinfer_lab.accuracy import tuned_fedavg
from coinfer_lab.accuracy.experiment import run
from coinfer_lab.accuracy.methods import cells
from coinfer_lab.accuracy.plan import Plan
from coinfer_lab.accuracy.tuned_fedavg import Tuning
from coinfer_lab.accuracy.tuning import search, search_uneven
from coinfer_lab.simulation import Simulation
from tests.colours import colour_folder

pytestmark = pytest.mark.slow


@pytest.fixture
def plan(tmp_path):
    colour_folder(tmp_path / "data" / "train", ["red", "green", "blue"], 20)
    colour_folder(tmp_path / "data" / "test", ["red", "green", "blue"], 4, seed=1)
    data = str(tmp_path / "data")
    return Plan(tmp_path, data, (1,), alpha=0, seeds=1, clients=3, epochs=2, rounds=1)


def test_a_run_writes_its_table_and_plot_and_can_be_reported_again(plan, tmp_path):
    plan = replace(plan, methods=("turns", "pooled", "uneven"))
    with pytest.raises(InvalidInput, match="drop --report-only"):
        run(plan, tmp_path / "out", compute=False)
    summary = run(plan, tmp_path / "out", workers=1)
    found = {cell["method"]: cell for cell in summary["cells"]}
    assert found.keys() == {"turns", "pooled", "uneven", "newcomers", "sizes"}
    assert found["pooled"]["training_bytes"] == 48 * 32 * 32 * 3
    accuracy = 100 * found["turns"]["accuracy"]["auto"]
    assert f"(the default) | {accuracy:.1f} (1)" in " ".join(
        (tmp_path / "out" / "accuracy.md").read_text("utf-8").split()
    )
    assert (tmp_path / "out" / "accuracy.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((tmp_path / "out" / "accuracy.json").read_bytes()) == summary
    assert run(plan, tmp_path / "again", compute=False) == summary


def test_the_search_keeps_a_change_only_if_held_out_accuracy_rises(plan):
    def find(cell):
        tuning = cell.key["tuning"]
        score = tuning["own_classes"] + (tuning["optimiser"] == "muon") - tuning["rate"]
        return {"accuracy": {"": score}}

    best, trials = search(plan, find)
    assert best == Tuning(own_classes=True, rate=0.025)
    assert max(trial["held_out_accuracy"] for trial in trials) == 1.975


def test_only_the_dirichlet_column_takes_the_settings_that_were_found_on_it(plan):
    def find(cell):
        assert cell.key["partition"]["alpha"] == 5
        tuning = cell.key["tuning"]
        return {"accuracy": {"": tuning["equal_weights"] + tuning["rate"]}}

    plan, start = replace(plan, alpha=5, methods=("tuned-fedavg",)), Tuning(rounds=7)
    best, trials = search_uneven(plan, find, start)
    assert best == replace(start, equal_weights=True)
    assert {trial["partition"] for trial in trials} == {"Dirichlet 5"}
    chosen = {at["column"]: cell.key["equal_weights"] for at, cell in cells(plan, start, best)}
    assert chosen == {"K=1": False, "Dirichlet 5": True}


def test_tuned_fedavg_learns_classes_that_no_client_holds_all_of(tmp_path):
    partition = Partition(clients=3, shards=5)
    split = Simulation("digits", Training(epochs=2, input_size=16), partition, tmp_path)
    tuning = Tuning(rounds=8, own_classes=True, server_momentum=0.3, frozen_norm=0.25)
    assert tuned_fedavg.run(split, tuning, split.test(), 1, lambda done: None)["accuracy"][""] > 0.8
