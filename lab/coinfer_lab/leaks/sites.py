"""Sites of one size with no image in common. Each is attacked with the others as references."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from coinfer.audit.attacks.moment import reference_leverage
from coinfer.audit.attacks.observed import Observed, References, split_true
from coinfer.audit.matching import matched
from coinfer.audit.refits import Refits, leverage_under
from coinfer.audit.settings import AuditSettings
from coinfer.audit.verdicts import judge
from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Integers, unit_length
from coinfer.core.audits import Findings
from coinfer.datasets.holdout import HoldOut
from coinfer.datasets.source import Dataset, Source, Split
from coinfer.errors import InvalidInput
from coinfer.learning.features import load_features
from coinfer.learning.job import Job
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.encoder_folder import read_encoder
from coinfer.models.runtime import Model
from coinfer.strategies.head import Head
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.voting.means import MeansHead
from coinfer_lab.cells import Result
from coinfer_lab.data import open_data
from coinfer_lab.heads import features_of
from coinfer_lab.pool import Progress

HEAD_OF: dict[str, type[Head]] = {"ridge": RidgeHead, "backbone": MeansHead}
_PUBLIC = 50
_LEAST_REFERENCE = 0.25
"""Of a site's images. What is left of the data after the last whole site is a reference alone."""

Ask = Callable[[Split, Integers], Answer]
"""For ascending positions in a split."""


@dataclass(frozen=True)
class Site:
    rows: Integers
    """Its training images."""
    ask: Ask
    head: Head | None = None


@dataclass(frozen=True)
class Sites:
    data: str
    training: Training
    images: int
    """Of one site, with those that it holds out."""
    count: int
    classes: int | None
    state: Path
    encoder: Path | None = None
    """For a recipe that is a head on one."""

    @property
    def source(self) -> Source:
        return open_data(self.data, self.state)

    @property
    def trained_on(self) -> int:
        return round(self.images * (1 - HoldOut().hold_out))

    def rows(self, split: Split) -> Integers:
        targets = self.source.targets(split)
        return np.flatnonzero(targets < (self.classes or len(self.source.labels)))

    @cached_property
    def order(self) -> Integers:
        """The last of these are public, and no site's."""
        return np.random.default_rng(0).permutation(self.rows("train"))

    @cached_property
    def centre(self) -> Floats:
        """What `coinfer encoder --reference` would centre on. Only noise needs it."""
        centre: Floats = features_of(self._encoded("train", self.order[-_PUBLIC:])).mean(0)
        return centre

    def draw(self) -> list[Integers]:
        """Each site's training images."""
        order, size = self.order[:-_PUBLIC], self.trained_on
        parts = [np.sort(order[n * size : (n + 1) * size]) for n in range(self.count)]
        if len(parts[1]) < _LEAST_REFERENCE * size or not len(self.rows("test")):
            raise InvalidInput(
                f"{self.data} needs a test split, and training images for a site of {self.images} "
                "and a reference model; lower --sizes"
            )
        return [part for part in parts if len(part) >= _LEAST_REFERENCE * size]

    def judged(self, part: Integers) -> tuple[Integers, Integers]:
        """Members in the training split, and as many of each class in the test split."""
        others = self.rows("test")
        classes = np.append(self.source.targets("train")[part], self.source.targets("test")[others])
        is_member = np.arange(len(classes)) < len(part)
        most = AuditSettings().audit_images
        rows = np.sort(matched(classes, is_member, most, np.random.default_rng(0)))
        return part[rows[is_member[rows]]], others[rows[~is_member[rows]] - len(part)]

    def load(self, split: Split, rows: Integers) -> Dataset:
        if not self.encoder:
            return self.source.load(split, self.training.size, rows)
        images = self._encoded(split, rows)
        if not self.training.private:
            return images
        return replace(images, features=unit_length(features_of(images) - self.centre))

    def _encoded(self, split: Split, rows: Integers) -> Dataset:
        assert self.encoder
        return load_features(self.source, split, read_encoder(self.encoder), rows, self.state)

    def train(self, rows: Integers, seed: int, progress: Progress) -> Site:
        images, settings = self.load("train", rows), self.training
        if self.encoder:
            head = Refits(HEAD_OF[settings.recipe], settings, images).fit(
                np.arange(len(rows)), seed
            )
            return Site(rows, lambda *asked: head.answer(self.features(*asked)), head)
        settings = settings.model_copy(update={"flips": self.source.mirror_safe})
        job = Job(settings, images, images.take(rows[:0]), seed, progress)
        with tempfile.TemporaryDirectory() as folder:
            train_model(job, Path(folder, "model"))
            model = Model(Path(folder, "model"))
        return Site(rows, lambda *asked: model.answer(self.load(*asked).pixels))

    def features(self, split: Split, rows: Integers) -> Floats:
        return features_of(self.load(split, rows))

    def observe(self, site: Site, peers: Sequence[Site]) -> Observed:
        members, others = self.judged(site.rows)
        own, *theirs = (
            concatenate([each.ask("train", members), each.ask("test", others)])
            for each in (site, *peers)
        )
        classes = self.source.targets
        targets = np.append(classes("train")[members], classes("test")[others])
        true, rest = split_true(np.array([answer.probabilities for answer in theirs]), targets)
        references, leverage = References(true, rest, np.zeros(true.shape, bool)), None
        if isinstance(site.head, RidgeHead):
            asked = np.vstack([self.features("train", members), self.features("test", others)])
            like, seen = (len(site.rows), site.head.noise), site.head.seen
            owns = (seen(self.features("train", peer.rows)) for peer in peers)
            usual = [reference_leverage(seen(asked), own, *like) for own in owns]
            references = replace(references, leverage=np.array(usual))
            leverage = leverage_under(site.head, asked)
        is_member = np.arange(len(targets)) < len(members)
        return Observed(own, targets, is_member, references=references, leverage=leverage)

    def measure(self, progress: Progress) -> Result:
        parts, sites = self.draw(), []
        for number, rows in enumerate(parts):

            def report(done: float, number: int = number) -> None:
                progress((number + done) / len(parts))

            sites.append(self.train(rows, number, report))
        seen = [
            self.observe(site, [peer for peer in sites if peer is not site])
            for site in sites
            if len(site.rows) == self.trained_on
        ]
        right = [(o.answer.probabilities.argmax(1) == o.targets)[~o.is_member].mean() for o in seen]
        findings = [judge(each, self.source.labels, AuditSettings().level) for each in seen]
        return {"accuracy": round(float(np.mean(right)), 4), **mean_findings(findings)}


def mean_findings(findings: Sequence[Findings]) -> Result:
    aucs = {
        name: round(statistics.mean(each.attacks[name].auc for each in findings), 4)
        for name in findings[0].attacks
    }
    verdicts = [each.verdict for each in findings]
    return {"verdicts": verdicts, "members": sum(each.members for each in findings), "auc": aucs}
