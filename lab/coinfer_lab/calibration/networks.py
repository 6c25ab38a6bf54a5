"""Networks of one recipe without the wire, as far as a calibration sees them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers, Mask, Pixels
from coinfer.datasets.source import Dataset
from coinfer.images.decoding import resize
from coinfer.learning.settings import Training
from coinfer.models.encoder import Encoder
from coinfer.simulation.partitions import DEFAULT_SHARDS, Partition
from coinfer.strategies import Votes
from coinfer.strategies.head import Head
from coinfer_lab.data import open_data
from coinfer_lab.heads import fit_heads, head_votes
from coinfer_lab.real.methods import Encoded
from coinfer_lab.simulation import Simulation

Ask = Callable[[Dataset], Votes]


@dataclass(frozen=True)
class Network:
    ask: Ask
    without: Callable[[int], Ask | None]
    """The same with nobody who has trained on one class, if there can be such a network."""
    away: Callable[[int], Ask | None]
    """The same with every holder of one class gone, unless that leaves nobody."""
    groups: Integers
    """Of the held-out images."""
    held_out: Dataset
    test: Dataset
    frames: Dataset


def _frames() -> Pixels:
    """Black, white, and uniform noise: grey and in colour, coarse and fine, five of each."""
    random = np.random.default_rng(0)
    shapes = [(5, side, side, channels) for side in (32, 224) for channels in (1, 3)]
    noise = [resize(random.integers(0, 256, shape, np.uint8), 224) for shape in shapes]
    return np.concatenate([*(np.full((1, 224, 224, 3), x, np.uint8) for x in (0, 255)), *noise])


def _unlabelled(like: Dataset, size: int) -> Dataset:
    pixels = resize(_frames(), size)
    return Dataset(pixels, np.zeros(len(pixels), int), like.labels, np.arange(len(pixels)))


def of_models(simulation: Simulation) -> Network:
    """Training again without a class is dear, so the clients that hold it leave."""
    manifests, test = simulation.manifests(), simulation.test()

    def ask(images: Dataset) -> Votes:
        return simulation.votes(images.pixels)

    def without(label: int) -> Ask | None:
        rows = [row for row, manifest in enumerate(manifests) if not manifest.counts[label]]
        return (lambda images: ask(images).of_clients(rows)) if rows else None

    indices = np.concatenate([manifest.held_out for manifest in manifests])
    held_out = simulation.source.load("train", simulation.training.size, indices)
    groups = simulation.source.groups("train")[held_out.indices]
    frames = _unlabelled(test, simulation.training.size)
    return Network(ask, without, without, groups, held_out, test, frames)


def of_heads(kind: type[Head], encoded: Encoded) -> Network:
    (train, test), shards = encoded.load(), encoded.network.shards()

    sites = [np.isin(train.indices, shard.train) for shard in shards]

    def network_of(kept: Iterable[Mask]) -> Ask:
        heads = fit_heads(kind, [train.take(np.flatnonzero(own)) for own in kept if own.any()])
        return lambda images: head_votes(heads, replace(images, labels=train.labels))

    def without(label: int) -> Ask:
        return network_of(own & (train.targets != label) for own in sites)

    def away(label: int) -> Ask | None:
        rest = [own for own in sites if label not in train.targets[own]]
        return network_of(rest) if rest else None

    is_held_out = np.isin(train.indices, np.concatenate([shard.held_out for shard in shards]))
    encoder = Encoder(encoded.encoder.path, 1)
    frames = _unlabelled(test, encoder.size)
    frames = replace(frames, features=encoder.encode(frames.pixels))
    held_out = train.take(np.flatnonzero(is_held_out))
    groups = encoded.network.source.groups("train")[held_out.indices]
    return Network(without(-1), without, away, groups, held_out, test, frames)


def simulations_of(
    sets: Sequence[str], shards: int, clients: int, state: Path
) -> dict[str, Simulation]:
    """By name. Data with a column `site` is divided by that, and `digits` as in the demo."""
    simulations = {}
    for data in sets:
        source = open_data(data, state)
        partition = Partition(
            clients=clients, shards=DEFAULT_SHARDS if data == "digits" else shards
        )
        if source.sites("train"):
            partition = Partition(partition="site").fitted_to(source)
        simulations[Path(source.spec).name] = Simulation(data, Training(), partition, state)
        simulations[Path(source.spec).name].scoring_key()
    return simulations
