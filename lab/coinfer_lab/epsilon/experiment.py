"""Networks of noisy ridge sites on kept features, through the aggregator's own rule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from coinfer.core.arrays import Floats, Integers, unit_length
from coinfer.datasets.source import Dataset
from coinfer.privacy.noise import Entropy, deviation
from coinfer.strategies import AUTO
from coinfer.strategies.ridge.folding import folded
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.release import Images, noisy_release
from coinfer_lab.epsilon.canaries import audit_release
from coinfer_lab.heads import features_of, head_votes
from coinfer_lab.simulation import accuracy

REFERENCE_IMAGES = 50
TINY_IMAGES = 50
_AUDITED_WIDTH = 32
"""A canary moves a release as far at any width, and thousands of narrow ones take seconds."""
_NO_NOISE = 1e-6


def release(
    features: Floats, targets: Integers, labels: int, epsilon: float, delta: float, entropy: Entropy
) -> RidgeHead:
    if math.isinf(epsilon):
        return RidgeHead.fit(features, targets, labels)
    held = np.bincount(targets, minlength=labels) > 0
    return noisy_release(features, targets, held, epsilon, delta, entropy=entropy)


@dataclass(frozen=True)
class Draw:
    """One choice of reference images and of sites. Its noise is seeded, unlike a real site's."""

    sites: list[Dataset]
    test: Dataset
    delta: float
    random: np.random.Generator

    @classmethod
    def of(
        cls,
        train: Dataset,
        test: Dataset,
        parts: Sequence[Integers],
        delta: float,
        seed: int,
        centred: bool = True,
    ) -> "Draw":
        """`parts` are each site's positions in the split. No site keeps a reference image."""
        random = np.random.default_rng(seed)
        reference = train.take(random.permutation(len(train))[:REFERENCE_IMAGES])
        centre = features_of(reference).mean(0) * centred

        def encoded(images: Dataset) -> Dataset:
            return replace(images, features=unit_length(features_of(images) - centre))

        own = (np.isin(train.indices, np.setdiff1d(part, reference.indices)) for part in parts)
        sites = [encoded(train.take(np.flatnonzero(rows))) for rows in own if rows.any()]
        return cls(sites, encoded(test), delta, random)

    def heads(self, epsilon: float, sites: Sequence[Dataset] = ()) -> list[RidgeHead]:
        labels, promise = len(self.test.labels), (epsilon, self.delta, self.random.bytes)
        return [release(features_of(s), s.targets, labels, *promise) for s in sites or self.sites]

    def accuracy(self, heads: Sequence[RidgeHead]) -> float:
        votes = head_votes(heads, self.test)
        return accuracy(AUTO(votes), votes, self.test)

    def mixes(self) -> dict[str, float]:
        """Accuracy where sites choose differently. The tiny site is a part of the first one."""
        exact, noisy = self.heads(math.inf)[1:], self.heads(8)[1:]
        tiny = [self.sites[0].take(self.random.permutation(len(self.sites[0]))[:TINY_IMAGES])]
        networks = {
            "All exact": exact,
            "All exact, and a tiny site at ε = 1": exact + self.heads(1, tiny),
            "Half of them, exact": exact[::2],
            "Half exact, and half at ε = 8": exact[::2] + noisy[1::2],
            "All at ε = 8": noisy,
            "All at ε = 8, and a tiny site at ε = 0.1": noisy + self.heads(0.1, tiny),
            "All at ε = 8, and a tiny exact site": noisy + self.heads(math.inf, tiny),
        }
        return {name: self.accuracy(heads) for name, heads in networks.items()}

    def audit(self, epsilon: float, canaries: int) -> float:
        """The lower bound on ε that canaries show of the first site's release."""
        site = self.sites[0]
        features = unit_length(folded(features_of(site), _AUDITED_WIDTH)).astype(np.float64)
        images = Images(features, site.targets, np.ones(len(site)), site.counts > 0)
        sigma = _NO_NOISE if math.isinf(epsilon) else deviation(epsilon, self.delta)
        return audit_release(images, sigma, canaries, self.delta, self.random)
