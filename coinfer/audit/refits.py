"""Audits of a head on frozen features, which is cheap to fit again on other images of the site."""

import math
from dataclasses import dataclass, replace

import numpy as np

from coinfer.audit.attacks.moment import leverage, reference_leverage
from coinfer.audit.attacks.observed import Observed, References, split_true, targets_of
from coinfer.core.answers import concatenate
from coinfer.core.arrays import Floats, Integers
from coinfer.datasets.source import Dataset
from coinfer.learning.recipes.settings import PrivacySettings
from coinfer.privacy.defences import Defence, defend
from coinfer.strategies.findings import release as findings
from coinfer.strategies.head import Head
from coinfer.strategies.ridge.algebra import REVISION
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.release import noisy_release

_LEAST_FOLDS, _MOST_FOLDS = 2, 10


def fold_count(trained_on: int, held_out: int) -> int:
    """The number of folds that gives a refit about the model's images. Fewer images leak more."""
    wanted = round((trained_on + held_out) / held_out) if held_out else _MOST_FOLDS
    return min(max(wanted, _LEAST_FOLDS), _MOST_FOLDS)


def leverage_under(head: Head, features: Floats) -> Floats | None:
    """[images]; the leverage under a head's Gram matrix, or None if it gives none."""
    if not isinstance(head, RidgeHead):
        return None
    return leverage(head.seen(features), head.gram, float(head.noise))


@dataclass(frozen=True)
class Refits:
    """Heads fitted on parts of a site. They stay here, so they spend no ε and can be seeded."""

    kind: type[Head]
    settings: PrivacySettings
    images: Dataset
    """The site's images, with features. A row is a position among them."""
    groups: Integers | None = None
    """[images], for a model whose unit of ε is the group."""
    revision: int = REVISION
    """Of an exact ridge head, as it decides λ."""

    @property
    def features(self) -> Floats:
        assert self.images.features is not None
        return self.images.features

    def fit(self, rows: Integers, seed: int) -> Head:
        features, targets, own = self.features[rows], targets_of(self.images)[rows], self.settings
        if not (own.epsilon and own.private):
            head = self.kind.fit(features, targets, len(self.images.labels))
            return replace(head, revision=self.revision) if isinstance(head, RidgeHead) else head
        promise = own.epsilon, own.delta, own.group_cap or 1
        entropy = np.random.default_rng(seed).bytes
        groups = None if self.groups is None else own.weighed(self.groups[rows])
        if (marks := self.images.marks) is not None:
            return findings.noisy_release(features, marks[rows], *promise, entropy, groups)
        return noisy_release(features, targets, self.images.counts > 0, *promise, entropy, groups)

    def on_folds(
        self, groups: Integers, rows: Integers, folds: int, most: int, defence: Defence
    ) -> tuple[Observed, Integers]:
        """Each image as a non-member of the refit without its fold, and as a member of the next.

        `groups` is [images], and `rows` holds one image of each group that may be held out. Also
        gives the row of each observation. An image's two scores go together, so the tests, which
        take them for independent, raise fewer false alarms than their level allows.
        """
        targets, random = targets_of(self.images), np.random.default_rng(0)
        rows = random.permutation(rows)
        by_class = rows[np.argsort(self.images.targets[rows], kind="stable")]
        fold_of_group = np.full(groups.max() + 1, -1)
        fold_of_group[groups[by_class]] = np.arange(len(rows)) % folds
        # In a block, each image and each refit stands once on either side. Split, it would teach
        # an attack that learns to tell the refits apart.
        blocks = np.arange(len(rows)) // folds
        kept = np.isin(blocks, random.permutation(blocks[-1] + 1)[: math.ceil(most / folds)])
        fold_of, judged = fold_of_group[groups], np.tile(by_class[kept], 2)
        blocks = np.tile(np.unique(blocks[kept], return_inverse=True)[1], 2)
        is_member = np.arange(len(judged)) < len(judged) // 2
        asked, answers, leverages = (fold_of[judged] + is_member) % folds, [], []
        for fold in np.unique(asked):
            head = self.fit(np.flatnonzero(fold_of != fold), int(fold))
            features = self.features[judged[asked == fold]]
            answers.append(defend(head.answer(features), defence))
            if (values := leverage_under(head, features)) is not None:
                leverages.append(values)
        order = np.argsort(np.argsort(asked, kind="stable"))
        answer = concatenate(answers).of_images(order)
        values = np.concatenate(leverages)[order] if leverages else None
        return Observed(answer, targets[judged], is_member, leverage=values, blocks=blocks), judged

    def references(self, parts: list[Integers], judged: Integers, trained_on: int) -> References:
        """A refit on each of `parts`, asked about `judged`, for a model of `trained_on` images."""
        asked, probabilities, leverages = self.features[judged], [], []
        for number, rows in enumerate(parts):
            head = self.fit(rows, _MOST_FOLDS + number)
            probabilities.append(head.answer(asked).probabilities)
            if isinstance(head, RidgeHead):
                own = head.seen(self.features[rows])
                leverages.append(reference_leverage(head.seen(asked), own, trained_on, head.noise))
        true, rest = split_true(np.array(probabilities), targets_of(self.images)[judged])
        saw = np.array([np.isin(judged, rows) for rows in parts])
        return References(true, rest, saw, np.array(leverages) if leverages else None)
