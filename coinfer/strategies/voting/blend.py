"""One ranking of all classes from the clients' rankings of their own.

A client compares its own classes well, but judges poorly whether an image is one of them: that
moves all of its evidence up or down together. So its evidence e is read as the classes' true scores
s plus a level b of its own, and both are fitted to each image by weighted least squares:

    minimise Σᵢc shareᵢc ((eᵢc − s_c − bᵢ)² + anchorᵢ bᵢ²)

Clients that share a class tie their levels together, as a league ranks players through common
opponents. The constants were chosen on CIFAR-10 clients' held-out images.
"""

import numpy as np

from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.pooling import Pool
from coinfer.strategies.rule import Rule, Scored

# How firmly a client's level is held at zero.
_ANCHOR = 0.2
_LOOSE_ANCHOR = 0.03
_REFERENCE_ANCHOR = 10.0
# A client with one class has only the turn to get right, so strangers cost it less evidence.
_ONE_CLASS_GAIN = 1.9
_FEW_IMAGES = 100
# A defence puts a floor under evidence, and a rare class must not be lifted from it to the top.
_MOST_LIFT = 1.5
# Of the largest holder's count. A few stray images say too little to compare two clients by.
_LEAST_HOLDING = 0.02

_BLOCK_VALUES = 2**20
_TOLERANCE = 1e-8
# The anchors bound the condition number by 35, so this many steps reach that tolerance.
_MOST_STEPS = 60
# Iterating on one entry of one image costs about so many of an inversion's size³ steps.
_ITERATION_COST = 3000


class Blend(Rule):
    name = "blend"
    summary = "Each client ranks its own classes, and shared classes join the rankings."

    def suits(self, cohort: Cohort) -> bool:
        return True

    def score(self, votes: Votes) -> Scored:
        problem = votes.cohort.derived(_LeastSquares)
        return Scored.softmax(votes.cohort, problem.solve(votes), problem.shares)


class _LeastSquares:
    """All of the problem that depends on who answered, and on no image."""

    def __init__(self, cohort: Cohort) -> None:
        owners = cohort.owners
        enough = np.minimum(1, cohort.by_client(cohort.counts) / _FEW_IMAGES)
        counts = cohort.counts * (enough**2)[owners]
        # A strong recipe on a handful of images is not yet a strong model.
        weight = np.array([model.scale.weight for model in cohort.models])
        weighted = counts * np.minimum(weight, weight**enough)[owners]
        on_scale, on_reference = _scales(cohort, weighted)
        client_groups, class_groups = _groups(cohort, counts)
        one_class = cohort.gives_evidence & ~on_scale & (cohort.classes_held() == 1)
        anchors = np.where(cohort.gives_evidence & ~on_scale, _ANCHOR, _LOOSE_ANCHOR)
        anchors[on_reference] = _REFERENCE_ANCHOR

        pool = Pool(cohort, weighted)
        self.shares, self._unheld = pool.shares, pool.unheld
        self._gains = self.shares * np.where(one_class, _ONE_CLASS_GAIN, 1)[owners]
        bias = self.shares * _prior_bias(cohort, weighted, client_groups) * ~on_scale[owners]
        self._class_bias, self._client_bias = cohort.by_class(bias), cohort.by_client(bias)

        self._levels = _Levels(cohort, self.shares, anchors)

        held = np.flatnonzero(self._unheld == 0)
        self._grouped = held[class_groups[held].argsort(kind="stable")]
        self._group_sizes = np.unique_counts(class_groups[held]).counts

    def solve(self, votes: Votes) -> Floats:
        """The scores, [images, classes]."""
        cohort, shares = votes.cohort, self.shares
        evidence = self._gains * votes.evidence
        familiar = cohort.by_class(evidence)
        pooled = familiar - self._class_bias
        evidence -= shares * pooled.take(cohort.columns, 1)
        leads = cohort.by_client(evidence) - self._client_bias
        scores = pooled - self._levels.shifts(cohort, leads) + self._unheld
        if len(self._group_sizes) > 1:
            # Scores compare classes only within a group. Between groups, better recognition wins.
            starts = self._group_sizes.cumsum() - self._group_sizes
            best, own = (
                np.maximum.reduceat(values.take(self._grouped, 1), starts, 1)
                for values in (familiar, scores)
            )
            scores[:, self._grouped] += (best - own).repeat(self._group_sizes, 1)
        return scores


class _Levels:
    """With the scores eliminated, the levels solve (D − S Sᵀ) b = leads.

    S is the shares as [clients, classes]. A cohort that lacks a late client may serve only one
    query, so a large system is solved by iteration until that has cost as much as inverting it.
    """

    def __init__(self, cohort: Cohort, shares: Floats, anchors: Floats) -> None:
        self._shares, self._diagonal = shares, (1 + anchors) * cohort.by_client(shares)
        self._credit = min(len(cohort), len(cohort.labels)) ** 3
        self._inverse: Floats | None = None

    def shifts(self, cohort: Cohort, leads: Floats) -> Floats:
        """Sᵀ b as [images, classes], from `leads: [images, clients]`."""
        of_clients = len(cohort) <= len(cohort.labels)
        if self._inverse is None:
            self._credit -= len(leads) * len(self._shares) * _ITERATION_COST
            if self._credit > 0:
                return self._spread(cohort, self._conjugate_gradients(cohort, leads))
            self._inverse = np.linalg.inv(self._system(cohort, of_clients))
        if of_clients:
            return self._spread(cohort, leads @ self._inverse)
        return self._spread(cohort, leads / self._diagonal) @ self._inverse

    def _spread(self, cohort: Cohort, levels: Floats) -> Floats:
        return cohort.by_class(self._shares * levels.take(cohort.owners, 1))

    def _system(self, cohort: Cohort, of_clients: bool) -> Floats:
        """By Woodbury's identity it may be one of classes, where those are fewer."""
        owners, columns, classes = cohort.owners, cohort.columns, len(cohort.labels)
        if of_clients:
            return np.diag(self._diagonal) - _gram(owners, columns, self._shares, len(cohort))
        scaled = self._shares / np.sqrt(self._diagonal)[owners]
        return np.eye(classes) - _gram(columns, owners, scaled, classes)

    def _conjugate_gradients(self, cohort: Cohort, leads: Floats) -> Floats:
        levels, direction, residual = np.zeros_like(leads), np.zeros_like(leads), leads
        before = np.ones((len(leads), 1))
        for _ in range(_MOST_STEPS):
            step = residual / self._diagonal
            if abs(step).max() < _TOLERANCE:
                break
            size = (residual * step).sum(1, keepdims=True) + 1e-300
            direction, before = step + size / before * direction, size
            tied = self._shares * self._spread(cohort, direction).take(cohort.columns, 1)
            pull = self._diagonal * direction - cohort.by_client(tied)
            length = size / ((direction * pull).sum(1, keepdims=True) + 1e-300)
            levels, residual = levels + length * direction, residual - length * pull
        return levels


def _scales(cohort: Cohort, counts: Floats) -> tuple[Mask, Mask]:
    """[clients] twice: whose evidence is on a named scale, and whose is on the reference scale.

    Two scales need not have the same zero, so only the one with the most images is the reference.
    """
    named = [model.scale.name for model in cohort.models]
    numbers = {name: number for number, name in enumerate(sorted({"", *named}))}
    scales = np.array([numbers[name] for name in named]) * cohort.gives_evidence
    on_scale = scales > 0
    reference = np.bincount(scales, cohort.by_client(counts) * on_scale).argmax()
    return on_scale, on_scale & (scales == reference)


def _groups(cohort: Cohort, counts: Floats) -> tuple[Integers, Integers]:
    """[clients] and [classes]: connected components, such as a newcomer and everyone else."""
    largest = np.zeros(len(cohort.labels))
    np.maximum.at(largest, cohort.columns, counts)
    holds = counts > _LEAST_HOLDING * largest[cohort.columns]
    owners, columns = cohort.owners[holds], cohort.columns[holds]
    clients, classes = np.arange(len(cohort)), np.full(len(cohort.labels), len(cohort))
    while True:
        np.minimum.at(classes, columns, clients[owners])
        lowest = clients.copy()
        # A whole group moves with its lowest client, so a long chain takes few rounds.
        np.minimum.at(lowest, clients[owners], classes[columns])
        while ((jumped := lowest[lowest]) != lowest).any():
            lowest = jumped
        if (lowest == clients).all():
            return clients, classes
        clients = lowest


def _prior_bias(cohort: Cohort, counts: Floats, groups: Integers) -> Floats:
    """[entries]; how far a client leans to a class merely for having more of it.

    Where a group's clients have the same mix of classes, queries probably have it too, and it is
    no bias. So it counts as far as their mixes differ, by total variation distance.
    """
    owners, sizes = cohort.owners, cohort.by_client(counts)
    mixes, group_sizes = counts / sizes[owners], np.bincount(groups, sizes)[groups]
    cells = cohort.columns
    if groups.any():
        cells = np.unique_inverse(groups[owners] * len(cohort.labels) + cells).inverse_indices
    group_mixes = np.bincount(cells, counts)[cells] / group_sizes[owners]
    distances = cohort.by_client(np.maximum(mixes - group_mixes, 0))
    difference = np.bincount(groups, sizes * distances)[groups] / group_sizes
    logs = np.log(np.where(counts > 0, mixes, 1))
    bias: Floats = difference[owners] * (logs - cohort.by_client(mixes * logs)[owners])
    return bias.clip(-_MOST_LIFT)


def _gram(rows: Integers, columns: Integers, values: Floats, size: int) -> Floats:
    """A Aᵀ for a sparse A of `size` rows, made dense only a block of columns at a time."""
    gram, width = np.zeros((size, size)), int(columns.max()) + 1
    step = min(width, max(1, _BLOCK_VALUES // size))
    for start in range(0, width, step):
        inside = (start <= columns) & (columns < start + step)
        block = np.zeros((size, step))
        block[rows[inside], columns[inside] - start] = values[inside]
        gram += block @ block.T
    return gram
