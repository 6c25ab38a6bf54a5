"""Which labelled images the clients have not trained on. They are too sure of the others."""

import logging
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Integers, Mask
from coinfer.datasets.options import split_spec
from coinfer.datasets.sides import RULE, Sides, file_key, find_sides, image_keys, save_sides
from coinfer.datasets.source import Source, Split
from coinfer.errors import InvalidInput
from coinfer.models.manifest import Manifest, read_manifests
from coinfer.strategies import Cohort

log = logging.getLogger(__name__)


def calibration_half(source: Source, cohort: Cohort, state: Path) -> Integers:
    """The positions on which a simulated network calibrates itself. Audits leave them out."""
    manifests = _serving(cohort, state)
    fingerprint = source.fingerprint() if manifests else None
    manifests = [manifest for manifest in manifests if manifest.fingerprint == fingerprint]
    kept = set[int]().union(*(manifest.calibration_half for manifest in manifests))
    trained_on = set[int]().union(*(manifest.trained_on for manifest in manifests))
    indices = np.array(sorted(kept - trained_on), np.int64)
    return _without_copies(indices, image_keys(source, "train", indices), source.targets("train"))


def _without_copies(indices: Integers, keys: list[str], targets: Integers) -> Integers:
    """`keys` are those of `indices`, and `targets` those of the whole split."""
    files = zip(keys, targets[indices], strict=True)
    firsts = dict(reversed([*zip(files, indices, strict=True)]))
    if copies := len(indices) - len(firsts):
        log.info("left out %d copies of other images", copies)
    return np.sort(np.array([*firsts.values()], np.int64))


def note_fit(digest: str, keys: Iterable[str], data: str, state: Path, slot: str = RULE) -> None:
    """Record the images that a rule or calibration was fitted on. It fits those too well."""
    save_sides(Sides(model_id=digest, slot=slot, data=data, trained_on=frozenset(keys)), state)


def _serving(cohort: Cohort, state: Path) -> list[Manifest]:
    serving = {model.model_id for model in cohort.models}
    return [manifest for manifest in read_manifests(state) if manifest.model_id in serving]


class Seen:
    """The images that the serving models trained on or held out, as far as this machine knows."""

    def __init__(self, source: Source, cohort: Cohort, state: Path, fit: str = "") -> None:
        """`fit` is the digest of a fitted rule that will answer too."""
        self._source = source
        self._trained_on, self._held_out = set[str](), set[str]()
        self._is_their_data = False
        self._keys = cache(self._read_keys)
        found = {model.model_id: find_sides(model.model_id, state) for model in cohort.models}
        for sides in filter(None, found.values()):
            self._trained_on |= sides.trained_on
            self._held_out |= sides.held_out
            self._is_their_data |= self._is_place_of(sides.data)
        if rule := find_sides(fit, state):
            self._trained_on |= rule.trained_on
        self._who = "the clients or the rule `learned`" if rule else "the clients"
        self._add_by_position([m for m in _serving(cohort, state) if not found[m.model_id]])

    def _read_keys(self, split: Split) -> list[str]:
        return image_keys(self._source, split, np.arange(len(self._source.targets(split))))

    def keys(self, split: Split, indices: Iterable[int]) -> list[str]:
        """Each file is read once, however often it is asked about."""
        return [self._keys(split)[index] for index in indices]

    def _is_place_of(self, data: str) -> bool:
        return split_spec(data)[0] == split_spec(self._source.spec)[0]

    def _add_by_position(self, manifests: list[Manifest]) -> None:
        """A manifest's positions hold only while the data has its fingerprint."""
        fingerprint = self._source.fingerprint() if manifests else None
        for manifest in manifests:
            if manifest.fingerprint == fingerprint:
                self._is_their_data = True
                self._trained_on.update(self.keys("train", manifest.trained_on))
                self._held_out.update(self.keys("train", manifest.held_out))
            elif self._is_place_of(manifest.data):
                raise InvalidInput(
                    f"{manifest.data} has changed since a client trained on it, or is read with "
                    "other options, so its unseen images are unknown; let that client train "
                    "again, or give other images"
                )

    def _sides(self, split: Split) -> tuple[Mask, Mask]:
        """[images] each: whether it or one of its group was trained on; whether it was held out."""
        source, count = self._source, len(self._source.targets(split))
        if not (self._trained_on and count):
            return np.zeros(count, bool), np.zeros(count, bool)
        keys, groups = self._keys(split), source.groups(split)
        trained = np.array([key in self._trained_on for key in keys])
        held_out = np.array([not self._held_out.isdisjoint((key, file_key(key))) for key in keys])
        return np.isin(groups, groups[trained]), held_out

    def unseen(self, split: Split) -> tuple[Split, Integers]:
        """The split and its unseen images, or else a refusal.

        Of the clients' own data that is what they held out, since a model on another machine may
        have trained on the rest. Other data loses its copies of training images.
        """
        spec, targets = self._source.spec, self._source.targets(split)
        if not len(targets):
            raise InvalidInput(f"{spec} has no {split} split; drop --split")
        trained, held_out = self._sides(split)
        is_mostly_known = 2 * (trained | held_out).sum() > len(trained)
        is_theirs = split == "train" and (self._is_their_data or is_mostly_known)
        indices = np.flatnonzero(~trained & held_out if is_theirs else ~trained)
        if not len(indices):
            raise InvalidInput(f"{self._who} trained on all of {spec}; give other images")
        if is_theirs:
            log.info("taking the %d images that the clients held out", len(indices))
        elif trained.any():
            log.warning("left out %d images that %s trained on", trained.sum(), self._who)
        elif split == "train":
            log.info("no client on this machine trained on these images; taking it that none did")
        return split, _without_copies(indices, self.keys(split, indices), targets)

    @property
    def has_held_out(self) -> bool:
        """Whether the training split has images that a model is known to have held out."""
        trained, held_out = self._sides("train")
        return bool((held_out & ~trained).any())
