"""One step of a validation at a site. It runs in a child process, and only its counts leave."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Floats, Integers
from coinfer.core.documents import parse_document
from coinfer.core.labels import LabelSpace, label_key
from coinfer.core.storage import locked, write_file
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import Selection
from coinfer.datasets.options import split_spec
from coinfer.datasets.sides import file_key, find_sides, image_keys
from coinfer.datasets.source import Source
from coinfer.decisions.counting import HeldOut, Seen
from coinfer.decisions.counts import FOLDS, FORMAT_VERSION, LEAST_COUNT, Counts
from coinfer.decisions.orders import CountOrder
from coinfer.errors import InvalidInput
from coinfer.evaluation.validation_kinds import VALIDATIONS
from coinfer.learning.features import load_features
from coinfer.learning.history import History
from coinfer.models.encoder_folder import read_encoder
from coinfer.models.manifest import Manifest, read_manifest
from coinfer.models.runtime import Model
from coinfer.privacy.ledger import Spend
from coinfer.privacy.noise import deviation
from coinfer_client.settings import ClientSettings


class Declined(InvalidInput):
    """The message names no file, so it may leave the site."""


@dataclass(frozen=True)
class SiteValidation:
    order: CountOrder
    folders: list[Path]
    """Of the site's model in the snapshot, and in the one that it is compared with."""
    settings: ClientSettings
    selection: Selection

    def run(self, progress: Callable[[float], None]) -> bytes:
        manifests, state = list(map(read_manifest, self.folders)), self.settings.state
        if not all(manifest.data for manifest in manifests):
            raise Declined("its model does not say which images it held out")
        guarantees = [manifest.privacy for manifest in manifests if manifest.privacy]
        if not guarantees:
            return self._count(manifests, *self._held_out(manifests)).model_dump_json().encode()
        order, privacy = self.order, min(guarantees, key=lambda each: each.epsilon)
        folder = state / "validations" / manifests[0].model_id / order.validation
        with locked(folder / "lock"):
            if (file := folder / f"{order.step}-{order.key}.json").exists():
                content = file.read_bytes()
                parse_document(Counts, content, str(file), FORMAT_VERSION, "restore it")
                return content
            source, indices, keys = self._held_out(manifests)
            sigma = deviation(privacy.epsilon, privacy.delta)
            counts = self._count(manifests, source, indices, keys, sigma)
            spend = Spend(
                epsilon=privacy.epsilon,
                delta=privacy.delta,
                unit="group" if any(source.group_names("train")) else "image",
                model=order.subject.snapshot,
                time=datetime.now(UTC),
                model_id=manifests[0].model_id,
                state=str(state.resolve()),
                purpose="validation",
            )
            self._pay(spend, folder, source, {keys[index] for index in indices})
            content = (
                counts.model_copy(update={"epsilon": privacy.epsilon}).model_dump_json().encode()
            )
            write_file(file, content, 0o600)
            return content

    def _pay(self, spend: Spend, folder: Path, source: Source, images: set[str]) -> None:
        """One spend covers `cuts`, `bars` and `report` once each, or else one comparison."""
        unused, step = folder / "unused", self.order.step
        if step != "comparison" and (unused / step).exists():
            return (unused / step).unlink()
        place, budget = split_spec(source.spec)[0], self.settings.epsilon_budget
        ledger = History(self.settings.state, self.selection, place, budget).ledger(images)
        replace(ledger, purpose="validation").record(spend)
        for other in {"cuts", "bars", "report"} - {step} if step != "comparison" else ():
            write_file(unused / other, b"")

    def _held_out(self, manifests: list[Manifest]) -> tuple[Source, Integers, list[str]]:
        """The data, the images that all these models held out, and every image's key."""
        state, first = self.settings.state, manifests[0]
        source = open_source(self.settings.data or first.data, state, like=first.data)
        groups = source.groups("train")
        keys = image_keys(source, "train", np.arange(len(groups)))
        is_held_out = np.ones(len(keys), bool)
        for manifest in manifests:
            if sides := find_sides(manifest.model_id, state):
                trained_on, held_out = sides.trained_on, sides.held_out
            elif source.fingerprint() == manifest.fingerprint:
                trained_on = frozenset(keys[index] for index in manifest.trained_on)
                held_out = frozenset(keys[index] for index in manifest.held_out)
            else:
                raise Declined("its images have changed, and it has no record of the held-out ones")
            if not (sides.hold_out if sides else manifest.held_out):
                raise Declined("it holds no images out")
            is_held_out &= [key in held_out or file_key(key) in held_out for key in keys]
            is_held_out &= ~np.isin(groups, groups[[key in trained_on for key in keys]])
        # A copy of an image counts once.
        firsts = {keys[index]: index for index in np.flatnonzero(is_held_out)[::-1].tolist()}
        return source, np.array(sorted(firsts.values()), int), keys

    def _count(
        self,
        manifests: list[Manifest],
        source: Source,
        indices: Integers,
        keys: list[str],
        sigma: float = 0.0,
    ) -> Counts:
        subjects = list(filter(None, [self.order.subject, self.order.rival]))
        kind = VALIDATIONS[self.order.subject.answers.head.kind].judged
        sets, truths = [], []
        for subject, folder, manifest in zip(subjects, self.folders, manifests, strict=True):
            images = load_features(
                source, "train", read_encoder(folder), indices, self.settings.state
            )
            columns = np.array([*subject.columns, -1])[
                LabelSpace(manifest.labels).positions(source.labels)
            ]
            labels = [*subject.answers.head.labels, ""]
            targets = images.targets if images.marks is None else images.marks
            known = kind.truths_in(targets, [labels[column] for column in columns])
            sets.append(images)
            truths.append(dict(zip(images.indices.tolist(), known, strict=True)))
        counted = [index for index in indices.tolist() if all(own.get(index) for own in truths)]
        # With noise, a refusal would tell more than the counts do.
        if len(counted) < LEAST_COUNT and not sigma:
            raise Declined(f"it holds out fewer than {LEAST_COUNT} images")
        own, *others = (
            Seen(
                subject,
                np.asarray(images.features)[np.searchsorted(images.indices, counted)],
                [by_index[index] for index in counted],
            )
            for subject, images, by_index in zip(subjects, sets, truths, strict=True)
        )
        names, studies = source.group_names("train"), source.case_names("train")
        tokens = [ascii(name) if (name := label_key(names[i])) else keys[i] for i in counted]
        digests = (hashlib.sha256(f"fold {token}".encode()).digest() for token in tokens)
        folds = np.array([int.from_bytes(digest) % FOLDS for digest in digests], int)
        groups = np.unique(tokens, return_inverse=True)[1]
        cases = [label_key(studies[index]) or index for index in counted]
        rival = others[0] if others else self._alone(own.features)
        return HeldOut(kind, own, rival, groups, folds, cases).counts(self.order.step, sigma)

    def _alone(self, features: Floats) -> Floats:
        head = Model(self.folders[0]).head
        assert head
        return head.answer(features).probabilities
