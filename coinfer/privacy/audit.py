"""One audit, from a model's images to its report. Models are reached only through oracles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.audits import ClassExposure, Findings, Report
from coinfer.core.arrays import Integers
from coinfer.errors import CoinferError
from coinfer.privacy.attacks.observed import Observed, References
from coinfer.privacy.oracles import NetworkOracle, Oracle, Progress, query
from coinfer.privacy.settings import AuditSettings
from coinfer.privacy.targets import TargetModel, columns
from coinfer.privacy.verdicts import LEAST_TO_ATTACK, class_exposure, judge
from coinfer.privacy.wording import advise, summarise


def _too_few(images: int) -> Findings:
    return Findings(members=images // 2, non_members=images // 2, verdict="too little data")


class MembershipAudit:
    """Gives one report. `progress` takes the share that is done and the name of the stage."""

    def __init__(
        self,
        settings: AuditSettings,
        progress: Callable[[float, str], None] = lambda done, stage: None,
    ) -> None:
        self._settings = settings
        self._progress = progress
        self.notes: list[str] = []

    def of_network(self, targets: Sequence[TargetModel], network: NetworkOracle) -> Report:
        """Judge the combined answer on the images of all `targets`."""
        self._progress(0, "reading the images")
        self._note_groups(targets)
        findings = self._combined(targets, network, self._stage(0.1, 0.95, "asking the network"))
        return self._report(None, targets, findings)

    def of_model(
        self,
        target: TargetModel,
        oracle: Oracle,
        network: NetworkOracle | None = None,
        references: int = 0,
        scratch: Path | None = None,
    ) -> Report:
        """Judge one model's answers, and the network's on the same images.

        Reference models are written under `scratch`, or the system's temporary folder.
        """
        if references:
            # Before the work, as it needs packages that may be missing.
            from coinfer.privacy.references import train_references
        self._progress(0, "reading the images")
        self._note_groups([target])
        judged = target.sample(target.candidates, self._settings.audit_images)
        if len(judged) < 2 * LEAST_TO_ATTACK:
            return self._report(target.name, [target], _too_few(len(judged)))
        # The model is asked first: if it is gone, nobody should wait for the references.
        asked = 0.1 if references else 0.4
        stage, timed = (
            self._stage(0.05, asked, "asking the client"),
            len(target.manifest.graphs) > 1,
        )
        answer, seconds = query(oracle, judged.pixels, stage, timed)
        observed = Observed(answer, judged.targets, target.is_member(judged.indices), seconds)
        exposure = self._class_exposure(target, oracle, observed)
        if references:
            stage = self._stage(asked, 0.9, f"training {references} reference models")
            pool = target.load(target.indices)
            trained = train_references(target.manifest, pool, judged, references, scratch, stage)
            observed = replace(observed, references=trained)
        findings, combined = judge(observed, judged.labels, self._settings.level), None
        if network:
            stage = self._stage(0.9 if references else asked, 0.98, "asking the network")
            try:
                combined = self._combined(
                    [target], network, stage, judged.indices, observed.references
                )
            except CoinferError as error:
                self.notes.append(f"The combined answer: {error}.")
        return self._report(target.name, [target], findings, combined, exposure, references)

    def _report(
        self,
        client: str | None,
        targets: Sequence[TargetModel],
        findings: Findings,
        combined: Findings | None = None,
        exposure: ClassExposure | None = None,
        references: int = 0,
    ) -> Report:
        return Report(
            **dict(findings),
            client=client,
            models={target.name: target.manifest.model_id for target in targets},
            recipe=", ".join(sorted({target.manifest.recipe for target in targets})),
            level=self._settings.level,
            references=references,
            summary=summarise(findings, "This client's answers" if client else "Combined answers"),
            network=combined,
            class_exposure=exposure,
            advice=advise(findings, combined, exposure, of_client=client is not None),
            notes=self.notes,
        )

    def _note_groups(self, targets: Sequence[TargetModel]) -> None:
        straddling = sum(len(target.straddling) for target in targets)
        repeats = sum(len(t.grouped[0]) - len(t.candidates) for t in targets) - straddling
        if straddling:
            self.notes.append(
                f"{straddling} images that have a copy, or another image of their group, on the "
                "other side of the hold-out: they were left out, and may leak. A new model keeps "
                "them together; remove the model's folder to train again."
            )
        if repeats:
            self.notes.append(
                f"{repeats} further copies, or further images of a group such as a patient: "
                "one image of each is judged."
            )

    def _stage(self, start: float, end: float, name: str) -> Progress:
        self._progress(start, name)
        return lambda done: self._progress(start + done * (end - start), name)

    def _class_exposure(
        self, target: TargetModel, oracle: Oracle, observed: Observed
    ) -> ClassExposure | None:
        foreign, counts = target.foreign(), target.manifest.counts
        if len(foreign) < LEAST_TO_ATTACK:
            self.notes.append(
                "Which classes it holds: its data has no images of other classes to try. "
                "Every user of the gateway can list its classes, so they are no secret."
            )
            return None
        answer, _ = query(oracle, foreign.pixels)
        given = answer.probabilities[np.arange(len(foreign)), foreign.targets]
        own = observed.answer.probabilities[np.arange(len(observed.targets)), observed.targets]
        lacking = counts.count(0)
        return class_exposure(own[~observed.is_member], given, len(counts) - lacking, lacking)

    def _combined(
        self,
        targets: Sequence[TargetModel],
        network: NetworkOracle,
        progress: Progress,
        among: Integers | None = None,
        references: References | None = None,
    ) -> Findings:
        """Judge the combined answer. `references` are about the one target's images `among`."""
        most, parts = max(1, self._settings.audit_images // len(targets)), []
        for target in targets:
            indices = target.candidates if among is None else among
            # The network knows a held-out image that another client trained on.
            peers = [m for m in network.manifests if m.fingerprint == target.manifest.fingerprint]
            seen = [p.trained_on + p.calibration_half * network.calibrated for p in peers]
            usable = indices[target.is_member(indices) | ~np.isin(indices, np.concatenate(seen))]
            labels = target.manifest.labels
            if listed := network.class_list:
                is_listed = np.array([bool(listed.name_of(x)) for x in target.source.labels])
                usable = usable[is_listed[target.source.targets("train")[usable]]]
                labels = tuple(listed.name_of(label) or label for label in labels)
            parts.append(replace(target.sample(usable, most, network.input_size), labels=labels))
        pixels = np.concatenate([part.pixels for part in parts])
        if len(pixels) < 2 * LEAST_TO_ATTACK:
            return _too_few(len(pixels))
        models = {target.name: target.manifest.model_id for target in targets}
        combined = network.ask(models, pixels, progress)
        self.notes += combined.notes
        truths = np.concatenate([columns(p.labels, combined.labels)[p.targets] for p in parts])
        is_member = [t.is_member(part.indices) for t, part in zip(targets, parts, strict=True)]
        if references and among is not None:
            references = references.of_images(np.searchsorted(among, parts[0].indices))
        observed = Observed(combined.answer, truths, np.concatenate(is_member), None, references)
        return judge(observed, combined.labels, self._settings.level)
