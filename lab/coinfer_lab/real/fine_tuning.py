"""The strongest alternative to sharing answers: the encoder itself, fine-tuned by FedAvg."""

import time
from dataclasses import replace

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.datasets.source import Dataset
from coinfer_lab.cells import Result
from coinfer_lab.heads import validation_split
from coinfer_lab.pool import Progress
from coinfer_lab.real.linear import LinearHead, averaged_head, best_tuning
from coinfer_lab.real.methods import Encoded, scores
from coinfer_lab.real.tail import BLOCKS, Stem, Tail, beside_earlier, fine_tuned, passes_of

_ROUNDS = 50
_SERVER_RATES = (1e-5, 3e-5, 9e-5)


def fine_tuning(encoded: Encoded, progress: Progress, rounds: int = _ROUNDS) -> Result:
    """FedAvg of a head, then of the last blocks, then of a head on their new features.

    Every setting is chosen on training images, the blocks' rate by shorter trials.
    """
    (train, test), manifest = encoded.load(), encoded.encoder.manifest
    stem, (fit, judge), trial = Stem(manifest.name), validation_split(train), max(rounds // 5, 2)
    passes = (stem.depth + 2 * BLOCKS) * (len(train) + len(test)) + passes_of(rounds)
    passes += len(_SERVER_RATES) * (passes_of(trial) + BLOCKS * len(judge))
    done, started = 0, time.process_time()

    def worked(more: int) -> None:
        nonlocal done
        progress(min((done := done + more) / passes, 1))

    def rows(images: Dataset) -> Integers:
        return np.searchsorted(train.indices, images.indices)

    def head_of(images: Dataset) -> LinearHead:
        tuning = best_tuning(encoded.sites(images.take(rows(fit))), images.take(rows(judge)))
        return averaged_head(encoded.sites(images), *tuning)

    source, size = encoded.network.source, manifest.input_size
    tokens = stem.tokens(source.load("train", size, train.indices), worked)
    frozen = replace(train, features=stem.tail.standardise(tokens, worked))
    tuning = best_tuning(encoded.sites(frozen.take(rows(fit))), frozen.take(rows(judge)))
    setting_up = time.process_time() - started

    def tuned(images: Dataset, rate: float, rounds: int) -> tuple[Tail, LinearHead]:
        sites = encoded.sites(frozen.take(rows(images)))
        head, own = averaged_head(sites, *tuning), list(map(rows, sites))
        return fine_tuned(stem.tail, head, tokens, train.targets, own, rate, rounds, worked), head

    trials = {}
    for rate in _SERVER_RATES:
        tail, head = tuned(fit, rate, trial)
        features = tail.features(tokens[rows(judge)], worked)
        # Centred, as the last head will be on its own.
        trials[rate] = head.loss(replace(judge, features=features - features.mean(0)))
    rate, started = min(trials, key=trials.__getitem__), time.process_time()
    tail, first = tuned(train, rate, rounds)
    head = head_of(beside_earlier(tail.features(tokens, worked), train, train))
    minutes = (setting_up + time.process_time() - started) / 60
    asked = tail.features(stem.tokens(source.load("test", size, test.indices), worked), worked)
    sites = len(encoded.sites(train))
    traffic = tail.training_bytes(sites, rounds) + sum(
        h.training_bytes(sites) for h in (first, head)
    )
    return scores(head.guesses(beside_earlier(asked, test, train)), test) | {
        "training_bytes": traffic,
        "processor_minutes": minutes,
        "rate": rate,
        "trial_losses": {str(rate): loss for rate, loss in trials.items()},
    }
