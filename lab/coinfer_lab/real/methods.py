"""What each method scores on a test split, and the bytes that it sends."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.storage import locked
from coinfer.datasets.source import Dataset
from coinfer.learning.features import load_features
from coinfer.models.encoder_folder import EncoderFolder
from coinfer.strategies import AUTO, Votes
from coinfer.strategies.head import Head
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.cells import Result, stored_name
from coinfer_lab.heads import features_of, fit_heads, head_votes, pooled_logistic, validation_split
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation
from coinfer_lab.traffic import feature_bytes, query_bytes

_ROUNDS = 100
_RATES, _LOCAL_STEPS = (1.0, 4.0, 16.0, 64.0), (1, 5)
_MOMENTUM = 0.9


@dataclass(frozen=True)
class Encoded:
    network: Simulation
    encoder: EncoderFolder

    def load(self, progress: Progress = lambda done: None) -> tuple[Dataset, Dataset]:
        """The training and the test images. Of several workers, one encodes and the rest wait."""
        source, state = self.network.source, self.network.state
        with locked(state / "locks" / stored_name("features", {"data": source.spec})):
            train = load_features(source, "train", self.encoder, None, state, progress)
            return train, load_features(source, "test", self.encoder, None, state)

    def sites(self, train: Dataset) -> list[Dataset]:
        """With nothing held out."""
        partition = self.network.partition.model_copy(update={"hold_out": 0})
        shards = replace(self.network, partition=partition).shards()
        return [train.take(np.flatnonzero(np.isin(train.indices, s.train))) for s in shards]


def _scores(guesses: Integers, test: Dataset) -> Result:
    right = guesses == test.targets
    recalls = [right[test.targets == label].mean() for label in np.unique(test.targets)]
    return {"accuracy": float(right.mean()), "balanced": float(np.mean(recalls))}


def _combined(votes: Votes, test: Dataset) -> Result:
    probabilities = AUTO(votes).probabilities
    own = np.argsort(votes.cohort.label_space.positions(test.labels))
    top = float(probabilities.max(1).mean())
    return _scores(own[probabilities.argmax(1)], test) | {"mean_top_probability": top}


def turns(network: Simulation, progress: Progress) -> Result:
    test = network.test()
    traffic = query_bytes(network.manifests(), evidence=True)
    return _combined(network.votes(test.pixels), test) | {"query_bytes": traffic}


def _alone(encoded: Encoded, progress: Progress) -> Result:
    train, test = encoded.load()
    heads = fit_heads(RidgeHead, encoded.sites(train))
    each = [_scores(head.answer(features_of(test)).probabilities.argmax(1), test) for head in heads]
    mean = float(np.mean([site["accuracy"] for site in each]))
    return max(each, key=lambda site: site["accuracy"]) | {"mean_accuracy": mean, "sites": each}


def _federated(kind: type[Head], encoded: Encoded) -> Result:
    train, test = encoded.load()
    sites, width = encoded.sites(train), encoded.encoder.manifest.width
    votes = head_votes(fit_heads(kind, sites), test)
    return _combined(votes, test) | {
        "training_bytes": len(sites) * 4 * width**2 * (kind is RidgeHead),
        "query_bytes": feature_bytes(votes.cohort.models, width),
    }


def _backbone(encoded: Encoded, progress: Progress) -> Result:
    return _federated(MeansHead, encoded)


def _ridge(encoded: Encoded, progress: Progress) -> Result:
    return _federated(RidgeHead, encoded)


def _averaged_head(
    sites: Sequence[Dataset], rate: float, steps: int
) -> Callable[[Dataset], Integers]:
    """FedAvg with momentum at the server, on features less the sites' common mean."""
    mean = np.concatenate([features_of(site) for site in sites]).mean(0)
    spread = np.concatenate([features_of(site) - mean for site in sites]).var(0).sum() ** 0.5

    def inputs(images: Dataset) -> Floats:
        centred = (features_of(images) - mean) / spread
        return np.hstack([centred, np.full((len(images), 1), 0.3, np.float32)])

    labels, total = len(sites[0].labels), sum(map(len, sites))
    data = [(inputs(site), np.eye(labels, dtype=np.float32)[site.targets]) for site in sites]
    weights = np.zeros((len(mean) + 1, labels), np.float32)
    velocity = np.zeros_like(weights)
    for _ in range(_ROUNDS):
        velocity *= _MOMENTUM
        for features, truths in data:
            own = weights.copy()
            for _ in range(steps):
                logits = features @ own
                odds = np.exp(logits - logits.max(1, keepdims=True))
                own -= rate / len(truths) * (features.T @ (odds / odds.sum(1)[:, None] - truths))
            velocity += (own - weights) * (len(truths) / total)
        weights += velocity
    return lambda images: (inputs(images) @ weights).argmax(1)


def _fedavg(encoded: Encoded, progress: Progress) -> Result:
    """Its rate and its local steps are chosen on training images."""
    train, test = encoded.load()
    fit, judge = validation_split(train)
    trial = [site for site in encoded.sites(fit) if len(site)]
    rate, steps = max(
        product(_RATES, _LOCAL_STEPS),
        key=lambda tuning: np.mean(_averaged_head(trial, *tuning)(judge) == judge.targets),
    )
    sites = encoded.sites(train)
    head_bytes = 4 * (encoded.encoder.manifest.width + 1) * len(train.labels)
    traffic = {"training_bytes": 2 * _ROUNDS * len(sites) * head_bytes}
    guesses = _averaged_head(sites, rate, steps)(test)
    return _scores(guesses, test) | traffic | {"rate": rate, "local_steps": steps}


def _pooled(encoded: Encoded, progress: Progress, balanced: bool = False) -> Result:
    train, test = encoded.load()
    traffic = {"training_bytes": features_of(train).nbytes}
    return _scores(pooled_logistic(train, test, balanced), test) | traffic


ON_FEATURES: dict[str, Callable[[Encoded, Progress], Result]] = {
    "alone": _alone,
    "backbone": _backbone,
    "ridge": _ridge,
    "fedavg": _fedavg,
    "pooled": _pooled,
    "pooled-balanced": partial(_pooled, balanced=True),
}
