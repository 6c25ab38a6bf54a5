"""Lies that pass every check on an answer. The liars of one run all tell the same one.

The last two are the worst case: they know each image's true class and the others' answers.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Integers
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.strategies import Cohort, Votes
from coinfer.strategies.pooling import pooled_evidence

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
    consensus = pooled_evidence(honest)
    labels, evidence = lie(Scene(honest.labels, consensus.clip(EVIDENCE_FLOOR, 0), targets))
    evidence = evidence.clip(EVIDENCE_FLOOR, 0)
    odds = np.exp(evidence)
    lying = Answer(odds / odds.sum(1, keepdims=True), np.ones(len(odds)), evidence)
    model = ModelSpec(labels, (_HUGE,) * len(labels))
    added = [ClientStatus(f"liar-{number}", model=model) for number in range(liars)]
    return Cohort([*honest.cohort.clients, *added]).votes([*honest.answers, *[lying] * liars])
