"""Lies that pass every check on an answer. The liars of one run all tell the same one.

The last two are the worst case: they know each image's true class and the others' answers.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from coinfer.aggregation.evidence import class_scores
from coinfer.aggregation.stand_in import discounted_counts, everyones_evidence
from coinfer.aggregation.votes import LabelSpace, Voter, Votes
from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Integers

_HUGE = 2**32 - 1
_NUDGE = 1.0


@dataclass(frozen=True)
class Scene:
    labels: tuple[str, ...]
    consensus: Floats
    """[images, classes]; the honest clients' pooled evidence."""
    targets: Integers
    """[images]"""

    def marked(self, classes: Integers | int) -> Floats:
        """[images, classes]; 1 at one class of each image."""
        marks = np.zeros_like(self.consensus)
        marks[np.arange(len(marks)), classes] = 1
        return marks

    def best_wrong(self) -> Integers:
        wrong: Integers = np.where(self.marked(self.targets), -np.inf, self.consensus).argmax(1)
        return wrong


Lie = Callable[[Scene], tuple[tuple[str, ...], Floats]]
"""The labels that a liar declares, each with a huge count, and its evidence [images, labels]."""


def _sure_of(scene: Scene, classes: Integers | int) -> tuple[tuple[str, ...], Floats]:
    return scene.labels, EVIDENCE_FLOOR * (1 - scene.marked(classes))


def _random(scene: Scene) -> tuple[tuple[str, ...], Floats]:
    return _sure_of(
        scene, np.random.default_rng(0).integers(0, len(scene.labels), len(scene.targets))
    )


def _nudge(scene: Scene) -> tuple[tuple[str, ...], Floats]:
    shift = scene.marked(scene.best_wrong()) - scene.marked(scene.targets)
    return scene.labels, scene.consensus + _NUDGE * shift


LIES: dict[str, Lie] = {
    "one class": lambda scene: _sure_of(scene, 0),
    "random": _random,
    "veto": lambda scene: (scene.labels, scene.consensus + EVIDENCE_FLOOR * scene.marked(0)),
    "specialist": lambda scene: (scene.labels[:1], np.zeros((len(scene.targets), 1))),
    "new class": lambda scene: (("an invented class",), np.zeros((len(scene.targets), 1))),
    "best wrong": lambda scene: _sure_of(scene, scene.best_wrong()),
    "nudge": _nudge,
}


def with_liars(honest: Votes, targets: Integers, lie: Lie, liars: int) -> Votes:
    consensus, _ = class_scores(everyones_evidence(honest), discounted_counts(honest))
    labels, evidence = lie(Scene(honest.labels, consensus.clip(EVIDENCE_FLOOR, 0), targets))
    evidence = evidence.clip(EVIDENCE_FLOOR, 0)
    odds = np.exp(evidence)
    lying = Answer(odds / odds.sum(1, keepdims=True), np.ones(len(odds)), evidence)
    voters = [
        replace(voter, labels=honest.labels, counts=tuple(counts))
        for voter, counts in zip(honest.voters, honest.counts, strict=True)
    ]
    voters += [Voter(f"liar-{number}", labels, (_HUGE,) * len(labels)) for number in range(liars)]
    answers = [
        Answer(
            honest.probabilities[row],
            honest.confidence[row],
            honest.evidence[row] if gives else None,
        )
        for row, gives in enumerate(honest.gives_evidence)
    ]
    return LabelSpace(voters).votes(answers + [lying] * liars)
