"""Clients as they really come: of mixed recipes, of one class, and of very different sizes."""

import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.audit.metrics import auc
from coinfer.core.answers import Answer
from coinfer.core.arrays import Integers, Mask
from coinfer.core.spec import ClientStatus
from coinfer.core.storage import locked
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.datasets.source import Dataset
from coinfer.learning.loading import make_job
from coinfer.learning.training import train_model
from coinfer.models.manifest import read_manifest
from coinfer.strategies import RULES, Cohort, Votes
from coinfer_lab.cells import Result, stored_name
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation, cached_answer, client_of, targets_in

Client = tuple[ClientStatus, Answer]

NEWCOMER_IMAGES = 2000
LARGE_IMAGES = 4000
SMALL_IMAGES = 20
_SMALL_CLIENTS = 5


def _client(folder: Path, test: Dataset, network: Simulation) -> Client:
    status = client_of(folder.name, read_manifest(folder))
    return status, cached_answer(folder, test.pixels, network.state)


def members(network: Simulation, test: Dataset) -> list[Client]:
    return [_client(network.model(slot), test, network) for slot in network.slots]


def outsider(network: Simulation, indices: Integers, test: Dataset) -> Client:
    """A further client with the network's recipe, trained on the images at `indices`."""
    source, settings = network.source, network.training
    key = network.key | {"partition": None, "images": indices.tolist()}
    folder = network.state / "lab" / "models" / stored_name("outsider", key)
    with locked(folder.parent / ".locks" / folder.name):
        if not folder.exists():
            job = make_job(source, settings, OwnData(HoldOut(hold_out=0)))
            train_model(replace(job, train=source.load("train", settings.size, indices)), folder)
    return _client(folder, test, network)


def _counts(status: ClientStatus) -> tuple[int, ...]:
    return status.model.counts if status.model else ()


def _votes(clients: list[Client]) -> Votes:
    return Cohort([status for status, _ in clients]).votes([answer for _, answer in clients])


def hits(clients: list[Client], test: Dataset, rule: str = "auto") -> Mask:
    """[images]; whether a network of these clients is right."""
    votes = _votes(clients)
    right: Mask = RULES[rule](votes).probabilities.argmax(1) == targets_in(votes, test)
    return right


def _without(clients: list[Client], label: int, test: Dataset) -> tuple[list[Client], Mask]:
    """The clients that lack a class, and which test images are of classes that they hold."""
    rest = [(status, answer) for status, answer in clients if not _counts(status)[label]]
    held = np.reshape([_counts(status) for status, _ in rest], (-1, len(test.labels))).sum(0)
    return rest, held[test.targets] > 0


def mixed(network: Simulation, progress: Progress) -> Result:
    """Every other client trains `plain`; then the two halves swap recipes."""
    test = network.test()
    turns, plain = members(network, test), members(network.with_recipe("plain"), test)
    runs = [
        {
            "turns half": hits(ours, test).mean(),
            "plain half": hits(theirs, test).mean(),
            "both": hits(ours + theirs, test).mean(),
        }
        for ours, theirs in ((turns[::2], plain[1::2]), (turns[1::2], plain[::2]))
    ]
    return {"runs": runs}


def familiarity_auc(clients: list[Client], test: Dataset) -> float | None:
    """The mean over classes, each made unknown in turn by taking away the clients that hold it."""
    areas = []
    for label in np.unique(test.targets):
        rest, known = _without(clients, label, test)
        if known.any():
            scores = RULES["auto"](_votes(rest)).familiarity
            areas.append(auc(scores[known], scores[test.targets == label]))
    return statistics.mean(areas) if areas else None


def newcomers(network: Simulation, progress: Progress) -> Result:
    """For each class: its holders leave, and then a client joins that has only this class."""
    test, targets = network.test(), network.source.targets("train")
    old = members(network, test)
    joiners, rows = [], []
    labels = np.intersect1d(targets, test.targets)
    for label in labels:
        joiners.append(outsider(network, np.flatnonzero(targets == label)[:NEWCOMER_IMAGES], test))
        rest, known = _without(old, label, test)
        if known.any():
            after = hits([*rest, joiners[-1]], test)
            row = {"class": test.labels[label], "recognised": after[test.targets == label].mean()}
            rows.append(row | {"cost": hits(rest, test)[known].mean() - after[known].mean()})
        progress(len(joiners) / (len(labels) + 1))
    return {"newcomers": rows, "one_class_network": hits(joiners, test).mean()}


def sizes(network: Simulation, progress: Progress) -> Result:
    """One large client and tiny ones, each with a random sample of all classes."""
    test = network.test()
    order = np.random.default_rng(0).permutation(len(network.source.targets("train")))
    *samples, rest = np.split(order, SMALL_IMAGES * np.arange(1, _SMALL_CLIENTS + 1))
    if not len(rest):
        return {"sizes": []}
    large = outsider(network, rest[:LARGE_IMAGES], test)
    progress(0.5)
    small = [outsider(network, sample, test) for sample in samples]
    rows = [
        {"small_clients": count}
        | {rule: hits([large, *small[:count]], test, rule).mean() for rule in ("auto", "average")}
        for count in (0, 1, _SMALL_CLIENTS)
    ]
    return {"sizes": rows, "large_images": sum(_counts(large[0]))}
