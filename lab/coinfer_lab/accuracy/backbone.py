"""The `backbone` recipe on a few hundred images a client, with features computed once for all."""

import time

import numpy as np

from coinfer.datasets.source import Dataset, Split
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.features import load_features
from coinfer.models.encoder_folder import DEFAULT_ENCODER
from coinfer.strategies import AUTO
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.cells import Result
from coinfer_lab.heads import fit_heads, head_votes, pooled_logistic
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation, accuracy
from coinfer_lab.traffic import feature_bytes

IMAGES: dict[Split, int] = {"train": 4800, "test": 2000}


def run(network: Simulation, progress: Progress) -> Result:
    """Nothing is held out. A partition that divides nothing gives pooled logistic regression."""
    source, size, started = network.source, network.training.size, time.process_time()
    encoder = made_encoder(DEFAULT_ENCODER, size, network.state)

    def sample(split: Split, report: Progress) -> Dataset:
        chosen = np.random.default_rng(0).permutation(len(source.targets(split)))[: IMAGES[split]]
        return load_features(source, split, encoder, chosen, network.state, report)

    train = sample("train", lambda done: progress(0.7 * done))
    seconds = round(time.process_time() - started, 1)
    test = sample("test", lambda done: progress(0.7 + 0.3 * done))
    shards = network.partition.model_copy(update={"hold_out": 0}).divide(train.targets)
    if len(shards) == 1:
        score = float(np.mean(pooled_logistic(train, test) == test.targets))
        traffic = {"training_bytes": len(train) * size * size * 3}
    else:
        votes = head_votes(fit_heads(MeansHead, [train.take(s.train) for s in shards]), test)
        score = accuracy(AUTO(votes), votes, test)
        traffic = {"query_bytes": feature_bytes(votes.cohort.models, encoder.manifest.width)}
    sizes = {"training_images": len(train), "test_images": len(test)}
    return {"accuracy": {"": score}, "training_seconds": seconds, **sizes, **traffic}
