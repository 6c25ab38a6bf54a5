"""One cell for each method, partition and seed."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial

from coinfer.learning.settings import Training
from coinfer.simulation.partitions import Partition
from coinfer.strategies import RULES
from coinfer_lab.accuracy import backbone, tuned_fedavg, uneven
from coinfer_lab.accuracy.plan import POOLED, Plan
from coinfer_lab.accuracy.tuned_fedavg import Tuning
from coinfer_lab.cells import Cell, Result
from coinfer_lab.pool import Progress
from coinfer_lab.shards.methods import fedavg_cell
from coinfer_lab.simulation import Simulation, accuracy, best_alone
from coinfer_lab.traffic import query_bytes


def cells(
    plan: Plan, tuning: Tuning, dirichlet_tuning: Tuning | None = None
) -> Iterator[tuple[Result, Cell]]:
    """Each cell with its method, column and seed. Seed by seed, so a short run is a whole table."""
    for seed in range(plan.seeds):
        columns = plan.partitions(seed) | ({} if seed else {POOLED: Partition()})
        for method in plan.methods:
            for column, partition in columns.items():
                name = f"{method} {column} seed {seed}"
                chosen = dirichlet_tuning if partition.alpha and dirichlet_tuning else tuning
                if cell := _cell(plan, chosen, method, name, partition):
                    yield {"method": method, "column": column, "seed": seed}, cell
    if "uneven" in plan.methods:
        column, partition = next(iter(plan.partitions(0).items()))
        network = plan.network(partition)
        for measure in (uneven.newcomers, uneven.sizes):
            name, prepare = measure.__name__, network.tasks(f"turns {column} seed 0")
            cell = Cell(name, network.voting_key(), partial(measure, network), 4, prepare)
            yield {"method": name, "column": column, "seed": 0}, cell


def _cell(plan: Plan, tuning: Tuning, method: str, name: str, partition: Partition) -> Cell | None:
    pooled = partition.resolved().clients == 1
    network = plan.network(partition, turns=not pooled)
    key = network.scoring_key()
    if method == "backbone":
        network = replace(network, training=Training(recipe="backbone"))
        return Cell(name, network.voting_key(), partial(backbone.run, network))
    if pooled != (method == "pooled"):
        return None
    if method == "pooled":
        return Cell(name, key, partial(_pooled, network), prepare=network.tasks(name, plan.clients))
    if method == "turns":
        return Cell(name, network.voting_key(), partial(_turns, network), 2, network.tasks(name))
    if method == "fedavg":
        return fedavg_cell(name, replace(network, training=Training(recipe="plain")), plan.rounds)
    if method == "tuned-fedavg":
        return Cell(name, key | asdict(tuning), partial(_tuned, network, tuning), plan.clients)
    prepare = network.tasks(name) + network.with_recipe("plain").tasks(name, 0.2)
    return Cell(name, network.voting_key(), partial(uneven.mixed, network), prepare=prepare)


def _turns(network: Simulation, progress: Progress) -> Result:
    test, models = network.test(), network.manifests()
    votes = network.votes(test.pixels)
    rules = ("auto", "evidence", "average")
    scores = {rule: accuracy(RULES[rule](votes), votes, test) for rule in rules}
    return {
        "accuracy": scores | {"alone": best_alone(votes, test)},
        "familiarity_auc": uneven.familiarity_auc(uneven.members(network, test), test),
        "training_seconds": round(sum(model.training_seconds for model in models), 1),
        "query_bytes": query_bytes(models, evidence=True),
    }


def _pooled(network: Simulation, progress: Progress) -> Result:
    test, (model,) = network.test(), network.manifests()
    votes = network.votes(test.pixels)
    return {
        "accuracy": {"": accuracy(RULES["average"](votes), votes, test)},
        "training_seconds": model.training_seconds,
        "training_bytes": sum(model.counts) * model.input_size**2 * 3,
    }


def _tuned(network: Simulation, tuning: Tuning, progress: Progress) -> Result:
    return tuned_fedavg.run(network, tuning, network.test(), 1, progress)
