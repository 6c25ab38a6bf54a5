"""What each method scores on a test split, and the bytes that it sends."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from coinfer.core.arrays import Integers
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
from coinfer_lab.real.linear import averaged_head, best_tuning
from coinfer_lab.simulation import Simulation
from coinfer_lab.traffic import feature_bytes, query_bytes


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
        rows = (np.flatnonzero(np.isin(train.indices, shard.train)) for shard in shards)
        return [train.take(own) for own in rows if len(own)]


def scores(guesses: Integers, test: Dataset) -> Result:
    right = guesses == test.targets
    recalls = [right[test.targets == label].mean() for label in np.unique(test.targets)]
    return {"accuracy": float(right.mean()), "balanced": float(np.mean(recalls))}


def _combined(votes: Votes, test: Dataset) -> Result:
    probabilities = AUTO(votes).probabilities
    own = np.argsort(votes.cohort.label_space.positions(test.labels))
    top = float(probabilities.max(1).mean())
    return scores(own[probabilities.argmax(1)], test) | {"mean_top_probability": top}


def turns(network: Simulation, progress: Progress) -> Result:
    test = network.test()
    traffic = query_bytes(network.manifests(), evidence=True)
    return _combined(network.votes(test.pixels), test) | {"query_bytes": traffic}


def _alone(encoded: Encoded, progress: Progress) -> Result:
    train, test = encoded.load()
    heads = fit_heads(RidgeHead, encoded.sites(train))
    each = [scores(head.answer(features_of(test)).probabilities.argmax(1), test) for head in heads]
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


def _fedavg(encoded: Encoded, progress: Progress) -> Result:
    """Its rate and its local steps are chosen on training images."""
    train, test = encoded.load()
    fit, judge = validation_split(train)
    rate, steps = best_tuning(encoded.sites(fit), judge)
    head = averaged_head(sites := encoded.sites(train), rate, steps)
    traffic = {"training_bytes": head.training_bytes(len(sites))}
    return scores(head.guesses(test), test) | traffic | {"rate": rate, "local_steps": steps}


def _pooled(encoded: Encoded, progress: Progress, balanced: bool = False) -> Result:
    train, test = encoded.load()
    traffic = {"training_bytes": features_of(train).nbytes}
    return scores(pooled_logistic(train, test, balanced), test) | traffic


ON_FEATURES: dict[str, Callable[[Encoded, Progress], Result]] = {
    "alone": _alone,
    "backbone": _backbone,
    "ridge": _ridge,
    "fedavg": _fedavg,
    "pooled": _pooled,
    "pooled-balanced": partial(_pooled, balanced=True),
}
