"""One audit from the owners' folders to its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from coinfer.audits import ClassExposure, Findings, Report
from coinfer.core.arrays import Integers
from coinfer.data.source import Dataset
from coinfer.errors import CoinferError
from coinfer.models.manifest import read_manifest
from coinfer.privacy.attacks.observed import Observed, References
from coinfer.privacy.owners import Owner, columns
from coinfer.privacy.verdicts import LEAST_TO_ATTACK, class_exposure, judge
from coinfer.privacy.wording import advise, summarise
from coinfer_auditor.asking import Asker, Progress
from coinfer_auditor.consent import data_of
from coinfer_auditor.order import Order


def _too_few(images: int) -> Findings:
    return Findings(members=images // 2, non_members=images // 2, verdict="too little data")


class Auditing:
    def __init__(self, order: Order, progress: Callable[[float, str], None]) -> None:
        self._order = order
        self._settings = order.settings
        self._progress = progress
        self._asker = Asker(order.aggregator, order.settings)
        self._manifests = {name: read_manifest(path) for name, path in order.folders.items()}
        self._notes: list[str] = []

    async def report(self) -> Report:
        self._progress(0, "reading the images")
        client = self._order.client
        network = exposure = None
        if client is None:
            owners = [self._owner(name) for name in self._manifests]
            findings = await self._combined(owners, self._stage(0.1, 0.95, "asking the network"))
            if others := self._order.unconsenting:
                self._notes.append(f"The images of clients without consent: {others}.")
        else:
            owners = [self._owner(client)]
            findings, network, exposure = await self._client(owners[0])
        return Report(
            **dict(findings),
            client=client,
            models={owner.name: owner.manifest.model_id for owner in owners},
            recipe=", ".join(sorted({owner.manifest.recipe for owner in owners})),
            level=self._settings.level,
            references=self._order.references if findings.attacks else 0,
            summary=summarise(findings, "This client's answers" if client else "Combined answers"),
            network=network,
            class_exposure=exposure,
            advice=advise(findings, network, exposure, of_client=client is not None),
            notes=self._notes,
        )

    def _owner(self, name: str) -> Owner:
        manifest = self._manifests[name]
        return Owner(name, manifest, data_of(name, manifest, self._settings))

    def _stage(self, start: float, end: float, name: str) -> Progress:
        self._progress(start, name)
        return lambda done: self._progress(start + done * (end - start), name)

    async def _client(self, owner: Owner) -> tuple[Findings, Findings | None, ClassExposure | None]:
        judged = owner.load(owner.choose(owner.indices, self._settings.audit_images))
        if len(judged) < 2 * LEAST_TO_ATTACK:
            return _too_few(len(judged)), None, None
        # The client is asked first: if it is gone, nobody should wait for the references.
        split = 0.1 if self._order.references else 0.4
        heard = await self._asker.client(
            owner.name,
            owner.manifest,
            judged.pixels,
            self._stage(0.05, split, "asking the client"),
            timed=len(owner.manifest.graphs) > 1,
        )
        is_member = owner.is_member(judged.indices)
        observed = Observed(heard.answer, judged.targets, is_member, heard.seconds)
        exposure = await self._class_exposure(owner, observed)
        references = self._references(owner, judged, split)
        findings = judge(
            replace(observed, references=references), heard.labels, self._settings.level
        )
        try:
            stage = self._stage(0.9 if references else split, 0.98, "asking the network")
            network = await self._combined([owner], stage, judged.indices, references)
        except CoinferError as error:
            self._notes.append(f"The combined answer: {error}.")
            network = None
        return findings, network, exposure

    def _references(self, owner: Owner, judged: Dataset, start: float) -> References | None:
        if not (count := self._order.references):
            return None
        stage = self._stage(start, 0.9, f"training {count} reference models")
        from coinfer.privacy.references import train_references

        pool = owner.load(owner.indices)
        return train_references(owner.manifest, pool, judged, count, self._order.scratch, stage)

    async def _class_exposure(self, owner: Owner, observed: Observed) -> ClassExposure | None:
        foreign, counts = owner.foreign(), owner.manifest.counts
        if len(foreign) < LEAST_TO_ATTACK:
            self._notes.append(
                "Which classes it holds: its data has no images of other classes to try. "
                "Every user of the gateway can list its classes, so they are no secret."
            )
            return None
        heard = await self._asker.client(owner.name, owner.manifest, foreign.pixels, lambda _: None)
        given = heard.answer.probabilities[np.arange(len(foreign)), foreign.targets]
        own = observed.answer.probabilities[np.arange(len(observed.targets)), observed.targets]
        lacking = counts.count(0)
        return class_exposure(own[~observed.is_member], given, len(counts) - lacking, lacking)

    def _unspoilt(self, owner: Owner, indices: Integers) -> Integers:
        """Without the held-out images that another client trained on: the network knows those."""
        fingerprint = owner.manifest.fingerprint
        shared = [m.trained_on for m in self._manifests.values() if m.fingerprint == fingerprint]
        return indices[owner.is_member(indices) | ~np.isin(indices, np.concatenate(shared))]

    async def _combined(
        self,
        owners: Sequence[Owner],
        progress: Progress,
        among: Integers | None = None,
        references: References | None = None,
    ) -> Findings:
        """Judge the combined answer. `references` are about the one owner's images `among`."""
        most = max(1, self._settings.audit_images // len(owners))
        parts = []
        for owner in owners:
            usable = self._unspoilt(owner, owner.indices if among is None else among)
            parts.append(owner.load(owner.choose(usable, most), self._order.input_size))
        pixels = np.concatenate([part.pixels for part in parts])
        if len(pixels) < 2 * LEAST_TO_ATTACK:
            return _too_few(len(pixels))
        models = {owner.name: owner.manifest.model_id for owner in owners}
        heard = await self._asker.network(models, pixels, progress)
        if heard.avoided_learned:
            self._notes.append(
                "The rule `learned`, which may be fitted on the held-out images. "
                "The combined answer was judged under `blend`."
            )
        targets = np.concatenate([columns(p.labels, heard.labels)[p.targets] for p in parts])
        is_member = [o.is_member(part.indices) for o, part in zip(owners, parts, strict=True)]
        if references and among is not None:
            references = references.of_images(np.searchsorted(among, parts[0].indices))
        observed = Observed(heard.answer, targets, np.concatenate(is_member), None, references)
        return judge(observed, heard.labels, self._settings.level)
