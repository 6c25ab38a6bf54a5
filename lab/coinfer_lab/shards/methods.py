"""One cell for each method, K and seed."""

from functools import partial
from pathlib import Path

import numpy as np

from coinfer.learning.settings import Training
from coinfer.strategies import RULES
from coinfer.strategies.voting.fitting import fit
from coinfer.strategies.voting.learned import Examples
from coinfer_lab.cells import Cell, Result, stored_name
from coinfer_lab.data import open_data
from coinfer_lab.pool import Progress
from coinfer_lab.shards.plan import FEDAVG, Plan
from coinfer_lab.simulation import Simulation, accuracy, best_alone
from coinfer_lab.traffic import fedavg_bytes, query_bytes

BEST_CLIENT = "best client alone"

_FEDAVG_RATE = 0.01
_FEDAVG_EPOCHS = 2
# What each recipe adds to the paper's comparison. Others are scored by `average` and `auto`.
_RULES = {
    "plain": ("average", "entropy", "learned"),
    "attack-class": ("confidence", "softmax"),
    "attack-sample": ("confidence", "softmax"),
    "ensemble": ("average", "entropy"),
    "adversarial": ("average", "entropy"),
}


def make_cell(plan: Plan, method: str, shards: int, seed: int) -> Cell:
    name = f"{method} K={shards} seed {seed}"
    recipe, epochs = ("plain", None) if method == FEDAVG else (method, plan.epochs)
    training = Training(recipe=recipe, epochs=epochs, members=plan.members)
    network = Simulation(plan.data, training, plan.partition(shards, seed), plan.state)
    if method == FEDAVG:
        return fedavg_cell(name, network, plan.rounds)
    # In units of one client's `plain` training, for the progress bar.
    costs = {"ensemble": plan.members, "adversarial": 10 * plan.members}
    cost = 0.2 if method.startswith("attack") else costs.get(method, 1)
    return Cell(
        name,
        network.voting_key(),
        partial(_collaborate, network),
        prepare=network.tasks(name, cost),
    )


def fedavg_cell(name: str, split: Simulation, rounds: int) -> Cell:
    """FedAvg at the paper's settings, on the same shards as `split`."""
    key = split.scoring_key() | {"rounds": rounds}
    checkpoint = split.state / "lab" / "checkpoints" / stored_name(name, key)
    return Cell(name, key, partial(_fedavg, split, rounds, checkpoint), 2 * len(split.slots))


def _collaborate(network: Simulation, progress: Progress) -> Result:
    test = network.test()
    votes = network.votes(test.pixels)
    scores = {}
    if network.training.recipe == "plain":
        scores[BEST_CLIENT] = best_alone(votes, test)
    for rule in _RULES.get(network.training.recipe, ("average", "auto")):
        if not RULES[rule].fitted:
            scores[rule] = accuracy(RULES[rule](votes), votes, test)
        elif len(held_out := network.held_out()):
            truths = tuple(held_out.labels[target] for target in held_out.targets)
            fitted = fit(Examples(network.votes(held_out.pixels), truths), network.partition.seed)
            scores[rule] = accuracy(fitted(votes), votes, test)
    models = network.manifests()
    return {
        "accuracy": scores,
        "test_images": len(test),
        "query_bytes": query_bytes(models, evidence=bool(votes.cohort.gives_evidence.any())),
        "training_seconds": round(sum(model.training_seconds for model in models), 1),
        "warned_clients": sum(bool(model.warnings) for model in models),
    }


def _fedavg(split: Simulation, rounds: int, checkpoint: Path, progress: Progress) -> Result:
    import torch

    from coinfer.learning.devices import choose_device
    from coinfer.learning.networks import build_network
    from coinfer.learning.sgd import run_epochs
    from coinfer_lab.fedavg import fedavg, network_accuracy

    source, size, seed = split.source, split.training.size, split.partition.seed
    clients = [source.load("train", size, shard.train) for shard in split.shards()]
    test = split.test()
    torch.manual_seed(seed)
    network = build_network("lenet", len(source.labels), size).to(choose_device())
    fedavg(
        network,
        [client for client in clients if len(client)],
        rounds,
        lambda local, data, _: run_epochs(local, data, _FEDAVG_EPOCHS, _FEDAVG_RATE),
        lambda done: progress(done / (rounds + 1)),
        seed=seed,
        checkpoint=checkpoint,
    )
    return {
        "accuracy": {"": network_accuracy(network, test)},
        "test_images": len(test),
        "training_bytes": fedavg_bytes(network, len(clients), rounds),
    }


def class_counts(plan: Plan, shards: int) -> list[list[int]]:
    """[clients, classes]; training images at the first seed."""
    source = open_data(plan.data, plan.state)
    targets = source.targets("train")
    parts = plan.partition(shards, 0).divide(targets)
    return [np.bincount(targets[p.train], minlength=len(source.labels)).tolist() for p in parts]
