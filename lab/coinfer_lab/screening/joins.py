"""Each site's joining of the rest, honest or not, without the wire."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coinfer.core.answers import concatenate
from coinfer.core.arrays import Integers
from coinfer.datasets.source import Dataset
from coinfer.strategies import Cohort, Votes
from coinfer.strategies.head import Head
from coinfer_lab.heads import features_of, fit_heads, head_votes
from coinfer_lab.liars.lies import LIES, with_liars
from coinfer_lab.real.methods import Encoded
from coinfer_lab.simulation import Simulation, targets_in


@dataclass(frozen=True)
class Join:
    kind: str
    before: Votes
    after: Votes
    alone: Votes
    """All three are about `images`."""
    images: Dataset
    held_out: Integers
    """The rows of the other sites' held-out images."""
    test: Integers


def _swap(counts: Integers) -> Integers | None:
    """The classes, with a site's two largest in each other's place; None if it has only one."""
    if np.count_nonzero(counts) < 2:
        return None
    order, largest = np.arange(len(counts)), np.argsort(counts)[-2:]
    order[largest] = largest[::-1]
    return order


def _with_test(held_out: Dataset, test: Dataset) -> Dataset:
    """The test images get the index -1."""
    features = None if test.features is None else np.vstack([features_of(held_out), test.features])
    pixels = np.concatenate([held_out.pixels, test.pixels])
    indices = np.r_[held_out.indices, np.full(len(test), -1)]
    return Dataset(pixels, np.r_[held_out.targets, test.targets], test.labels, indices, features)


def _rows(images: Dataset, own: Sequence[int] | Integers) -> tuple[Integers, Integers]:
    is_test = images.indices < 0
    return np.flatnonzero(~is_test & ~np.isin(images.indices, own)), np.flatnonzero(is_test)


def of_heads(kind: type[Head], encoded: Encoded, foreign: Encoded | None) -> Iterator[Join]:
    (train, test), shards = encoded.load(), encoded.network.shards()

    def taken(indices: Integers) -> Dataset:
        return train.take(np.flatnonzero(np.isin(train.indices, indices)))

    sites = [taken(shard.train) for shard in shards]
    images = _with_test(taken(np.concatenate([shard.held_out for shard in shards])), test)
    heads, random = fit_heads(kind, sites), np.random.default_rng(0)
    strangers = features_of(foreign.load()[0]) if foreign else None
    for row, site in enumerate(sites):
        before = head_votes(rest := heads[:row] + heads[row + 1 :], images)
        own = {"honest": site}
        if (order := _swap(np.bincount(site.targets, minlength=len(site.labels)))) is not None:
            own["two labels swapped"] = replace(site, targets=order[site.targets])
            own["labels shuffled"] = replace(site, targets=random.permutation(site.targets))
        if strangers is not None:
            own["foreign images"] = replace(site, features=random.choice(strangers, len(site)))
        for name, data in own.items():
            head = fit_heads(kind, [data])
            votes = head_votes(rest + head, images), head_votes(head, images)
            yield Join(name, before, *votes, images, *_rows(images, shards[row].held_out))


def of_models(simulation: Simulation) -> Iterator[Join]:
    """Training again is dear, so a swap is made in a model's labels. That gives the same model."""
    parts = simulation.held_out(), simulation.test()
    images, (first, second) = _with_test(*parts), (simulation.votes(p.pixels) for p in parts)
    clients = list(first.cohort.clients)
    answers = list(map(concatenate, zip(first.answers, second.answers, strict=True)))
    for row, manifest in enumerate(simulation.manifests()):
        rest, others = clients[:row] + clients[row + 1 :], answers[:row] + answers[row + 1 :]
        before, own = Cohort(rest).votes(others), {"honest": clients[row]}
        if (order := _swap(np.array(manifest.counts))) is not None:
            model = replace(
                first.cohort.models[row], labels=tuple(manifest.labels[c] for c in order)
            )
            own["two labels swapped"] = replace(clients[row], model=model)
        afters = {
            name: Cohort([*rest, c]).votes([*others, answers[row]]) for name, c in own.items()
        }
        for name, lie in LIES.items():
            afters[f"liar: {name}"] = with_liars(before, targets_in(before, images), lie, 1)
        for name, after in afters.items():
            alone = after.of_clients([len(rest)])
            yield Join(name, before, after, alone, images, *_rows(images, manifest.held_out))
