"""Each method's AUC for each finding, with nothing held out, and their table."""

import logging
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from coinfer.core.arrays import Floats, Integers
from coinfer.core.findings import Marks
from coinfer.core.kinds import MULTI_LABEL
from coinfer.datasets.catalog import open_source
from coinfer.datasets.options import DataOptions, join_spec
from coinfer.datasets.source import SPLITS, Dataset
from coinfer.decisions.numerics import out_of_fold
from coinfer.learning.encoder_store import made_encoder
from coinfer.learning.features import load_features
from coinfer.models.encoder_folder import DEFAULT_ENCODER, read_encoder
from coinfer.simulation.partitions import Partition
from coinfer.strategies import AUTO
from coinfer.strategies.findings.head import FindingsHead
from coinfer.strategies.findings.release import noisy_release
from coinfer_lab.cells import Result, make_folders, write_json
from coinfer_lab.heads import features_of, head_votes
from coinfer_lab.tables import markdown_table

log = logging.getLogger(__name__)

_STRENGTHS = (3.0, 10.0, 30.0, 100.0)
_EPSILONS, _DELTA, _DRAWS = (8, 4), 1e-5, 3


def run(data: str, encoder: Path | None, clients: int, state: Path, out: Path) -> Result:
    make_folders(state, out)
    source = open_source(join_spec(data, DataOptions(kind=MULTI_LABEL)), state)
    folder = read_encoder(encoder) if encoder else made_encoder(DEFAULT_ENCODER, None, state)
    train, test = (load_features(source, split, folder, None, state) for split in SPLITS)
    shards = Partition(clients=clients, partition="iid", hold_out=0).shards_of(source)
    sites = [np.flatnonzero(np.isin(train.indices, shard.train)) for shard in shards]
    rows = {}
    for method, runs in _methods(train, test, sites, source.groups("train")[train.indices]):
        aucs = np.mean([_aucs(_marks(test), scores) for scores in runs], 0)
        rows[method] = dict(zip(test.labels, aucs.round(4).tolist(), strict=True))
        log.info("%s: %.3f", method, aucs.mean())
    write_json(out / "findings.json", summary := {"aucs": rows})
    return summary


def _marks(images: Dataset) -> Marks:
    assert images.marks is not None
    return images.marks


def _aucs(marks: Marks, scores: Floats) -> list[float]:
    pairs = zip(marks.T, scores.T, strict=True)
    return [roc_auc_score(own[own >= 0], each[own >= 0]) for own, each in pairs]


def _methods(
    train: Dataset, test: Dataset, sites: Sequence[Integers], groups: Integers
) -> Iterator[tuple[str, list[Floats]]]:
    """Each one's name, and its scores [test images, findings] in each of its runs."""
    x, marks, labels = features_of(train), _marks(train), np.array(train.labels)

    def together(heads: Sequence[FindingsHead], own: Sequence[tuple[str, ...]] = ()) -> Floats:
        votes = head_votes(heads, test, own)
        return AUTO(votes).probabilities[:, votes.cohort.label_space.positions(test.labels)]

    exact = [FindingsHead.fit(x[rows], marks[rows], len(labels)) for rows in sites]
    alone = [head.scores(features_of(test)) for head in exact]
    yield "the best site alone", [max(alone, key=lambda each: np.mean(_aucs(_marks(test), each)))]
    yield "ridge", [together(exact)]
    kept = [np.arange(len(labels)) % len(sites) != site for site in range(len(sites))]
    pairs = list(zip(sites, kept, strict=True))
    heads = [FindingsHead.fit(x[rows], marks[rows][:, own], own.sum()) for rows, own in pairs]
    yield (
        "ridge, each finding unlabelled at one site",
        [together(heads, [tuple(labels[own].tolist()) for own in kept])],
    )
    heads = [FindingsHead.fit(x[rows], marks[rows] * own, len(labels)) for rows, own in pairs]
    yield "the same, if that counted as absent", [together(heads)]

    def noisy(epsilon: float, draw: int) -> Floats:
        entropy = np.random.default_rng(draw).bytes
        return together(
            [noisy_release(x[r], marks[r], epsilon, _DELTA, 1, entropy, groups[r]) for r in sites]
        )

    for epsilon in _EPSILONS:
        yield f"ridge, ε = {epsilon} for a patient", [noisy(epsilon, d) for d in range(_DRAWS)]
    yield "pooled logistic regression", [_pooled(x, marks, groups, features_of(test))]


def _pooled(features: Floats, marks: Marks, groups: Integers, asked: Floats) -> Floats:
    """Its penalty, and whether it balances, are chosen by cross-validation over patients."""
    mean = features.mean(0)

    def scores(tuning: tuple[float, str | None], rows: Integers, others: Floats) -> Floats:
        model, columns = LogisticRegression(C=tuning[0], class_weight=tuning[1], max_iter=500), []
        for own in marks[rows].T:
            model.fit(features[rows][own >= 0] - mean, own[own >= 0])
            columns.append(model.decision_function(others - mean))
        return np.column_stack(columns)

    def merit(tuning: tuple[float, str | None]) -> float:
        unseen = out_of_fold(groups, lambda known, rows: scores(tuning, known, features[rows]))
        return float(np.mean(_aucs(marks, unseen)))

    best = max(product(_STRENGTHS, (None, "balanced")), key=merit)
    return scores(best, np.arange(len(marks)), asked)


def table(summary: Result) -> str:
    rows = [
        [method, *(f"{pick([*aucs.values()]):.3f}" for pick in (np.mean, np.min, np.max))]
        for method, aucs in summary["aucs"].items()
    ]
    return markdown_table(["Test AUC", "Mean", "Worst finding", "Best"], rows)
