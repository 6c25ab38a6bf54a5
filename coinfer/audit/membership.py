"""One audit, from a model's images to its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from coinfer.audit.attacks.observed import Observed, References, targets_of
from coinfer.audit.banks import combined_distances, observe_banks
from coinfer.audit.metrics import auc
from coinfer.audit.oracles import NetworkOracle, Oracle, Progress, local_oracle, query
from coinfer.audit.references import refits_of, train_references
from coinfer.audit.refits import fold_count, leverage_under
from coinfer.audit.settings import AuditSettings
from coinfer.audit.targets import TargetModel, Unauditable, columns, has_bank, has_gram_matrix
from coinfer.audit.verdicts import LEAST_TO_ATTACK, LEAST_TO_CLEAR, judge
from coinfer.audit.wording import advise, summarise
from coinfer.core.arrays import Integers
from coinfer.core.audits import ClassExposure, Findings, Report
from coinfer.core.findings import marks_of, truths_of
from coinfer.core.labels import LabelSpace
from coinfer.datasets.source import Dataset
from coinfer.errors import CoinferError
from coinfer.evaluation.metrics import auc_interval
from coinfer.models.manifest import REVISED_FORMAT
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence

_CLASSES_ARE_PUBLIC = (
    "Which classes it holds: every user of the gateway can list them, so they are no secret."
)
_OUTSIDE_THE_GUARANTEE = (
    "Single classes and copies, which a site with an ε withholds. The rest of this report comes "
    "from its raw images too, and is outside its guarantee."
)


def _too_few(images: int) -> Findings:
    return Findings(members=images // 2, non_members=images // 2, verdict="too little data")


def _targets_among(labels: Sequence[str], images: Dataset) -> Integers:
    """In the columns of another answer. A finding that their site does not label is not known."""
    if images.marks is None:
        return columns(images.labels, labels)[images.targets]
    space = LabelSpace(labels)
    return marks_of(truths_of(images.marks, images.labels), space)[:, space.positions(labels)]


def _usable(target: TargetModel, network: NetworkOracle, indices: Integers) -> Integers:
    """Without the held-out images that the network knows, as another client trained on them."""
    peers = [m for m in network.manifests if m.fingerprint == target.manifest.fingerprint]
    seen = [p.trained_on + p.calibration_half * network.calibrated for p in peers]
    return indices[target.is_member(indices) | ~np.isin(indices, np.concatenate(seen))]


def _class_exposure(
    target: TargetModel, oracle: Oracle, observed: Observed
) -> ClassExposure | None:
    """How well the true label's probability tells unseen images of held classes from the others."""
    # A head gives a class that it lacks no probability at all, which needs no attack to show.
    if target.encoder:
        return None
    split, indices = target.foreign()
    if len(indices) < LEAST_TO_ATTACK:
        return None
    images, counts = target.load(indices, split=split), target.manifest.counts
    answer, _ = query(oracle, images.pixels)
    foreign = answer.probabilities[np.arange(len(images)), images.targets]
    rows = np.flatnonzero(~observed.is_member)
    own = observed.answer.probabilities[rows, observed.targets[rows]]
    return ClassExposure(
        held=len(counts) - counts.count(0),
        lacking=counts.count(0),
        auc=round(auc(own, foreign), 4),
        auc_interval=auc_interval(own, foreign),
    )


class MembershipAudit:
    """One audit. `progress` takes the share that is done and the name of the stage."""

    def __init__(
        self,
        settings: AuditSettings,
        progress: Callable[[float, str], None] = lambda done, stage: None,
        defence: Defence | None = None,
    ) -> None:
        """`defence` is the client's, where that is known."""
        self._defence = defence
        self._settings = settings
        self._progress = progress
        self._exposure: ClassExposure | None = None
        self._folds = 0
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
        oracle: Oracle | None = None,
        network: NetworkOracle | None = None,
        references: int = 0,
        scratch: Path | None = None,
    ) -> Report:
        """Judge one model's answers, and the network's on the same images.

        With no `oracle`, and for a bank, the model's folder answers here. Reference models are
        written under `scratch`, or the system's temporary folder.
        """
        is_bank = has_bank(target.manifest)
        if is_bank and references:
            raise Unauditable("lira and rmia need classes, and a bank has one; drop --references")
        self._progress(0, "reading the images")
        judged = target.sample(target.candidates, self._settings.audit_images)
        held_out = len(judged) // 2
        can_refit = bool(target.encoder) and not is_bank
        refit = can_refit and held_out < min(LEAST_TO_CLEAR, len(target.foldable))
        self._note_groups([target], refit)
        if (len(target.foldable) if refit else held_out) < LEAST_TO_ATTACK:
            return self._report(target.name, [target], _too_few(len(judged)))
        # The model is asked first: if it is gone, nobody should wait for the references.
        asked = 0.1 if references and not target.encoder else 0.6
        stage = self._stage(0.05, asked, "refitting" if refit else "asking the client")
        if refit:
            observed, indices = self._refit(target, held_out, stage)
        elif is_bank:
            observed, indices = observe_banks([(target, judged)], stage), judged
        else:
            observed, indices = self._ask(target, oracle, judged, stage)
        if references:
            stage = self._stage(asked, 0.9, f"training {references} reference models")
            trained = train_references(target, indices, references, scratch, stage)
            observed = replace(observed, references=trained)
        labels = () if is_bank else target.manifest.labels
        findings, combined = judge(observed, labels, self._settings.level), None
        if network:
            stage = self._stage(0.9 if references else asked, 0.98, "asking the network")
            among, known = (judged, None) if refit else (indices, observed.references)
            try:
                combined = self._combined([target], network, stage, among, known)
            except CoinferError as error:
                self.notes.append(f"The combined answer: {error}.")
        return self._report(target.name, [target], findings, combined, references)

    def _ask(
        self, target: TargetModel, oracle: Oracle | None, judged: Integers, progress: Progress
    ) -> tuple[Observed, Integers]:
        """The served model's answers, and their images' positions in the training split."""
        head, leverage, timed = None, None, len(target.manifest.graphs) > 1
        if oracle is None:
            assert target.folder
            model = Model(target.folder)
            oracle, head = local_oracle(model, self._defence or Defence()), model.head
        if head:
            # Features are at hand for a head that runs here, and encoding is then all of the work.
            images = target.load(judged, size=0, encoder=target.encoder, progress=progress)
            assert images.features is not None
            answer, seconds = query(oracle, images.features, timed=timed)
            leverage = leverage_under(head, images.features)
        else:
            images = target.load(judged)
            answer, seconds = query(oracle, images.pixels, progress, timed)
        is_member = target.is_member(images.indices)
        observed = Observed(answer, targets_of(images), is_member, seconds, leverage=leverage)
        self._exposure = _class_exposure(target, oracle, observed)
        if self._exposure is None:
            self.notes.append(_CLASSES_ARE_PUBLIC)
        return observed, images.indices

    def _refit(
        self, target: TargetModel, held_out: int, progress: Progress
    ) -> tuple[Observed, Integers]:
        """The answers of its refits, and their images' positions in the training split."""
        manifest, (indices, groups) = target.manifest, target.grouped
        self._folds = folds = fold_count(len(manifest.trained_on), len(manifest.held_out))
        observed, rows = refits_of(target, progress).on_folds(
            groups,
            np.searchsorted(indices, target.foldable),
            folds,
            self._settings.audit_images,
            self._defence or Defence(),
        )
        self.notes.append(
            f"The served model itself, as only {held_out} held-out images could be judged. These "
            f"figures are of {folds} refits of its recipe, each without one fold of the images."
        )
        if manifest.privacy and manifest.format_version < REVISED_FORMAT:
            self.notes.append(
                "The way in which this older model got its noise: the refits have the same ε, and "
                "spend it as a new model would."
            )
        if self._defence is None and observed.leverage is None:
            self.notes.append("The client's defences, if any: only an audit at home knows them.")
        return observed, indices[rows]

    def _report(
        self,
        client: str | None,
        targets: Sequence[TargetModel],
        findings: Findings,
        combined: Findings | None = None,
        references: int = 0,
    ) -> Report:
        if any(target.manifest.privacy for target in targets):
            self.notes.append(_OUTSIDE_THE_GUARANTEE)
            findings = findings.model_copy(update={"classes": []})
            combined = combined and combined.model_copy(update={"classes": []})
        subject = "This client's answers" if client else "Combined answers"
        if "moment" in findings.attacks:
            subject += " and Gram matrix"
        is_ridge = all(has_gram_matrix(target.manifest) for target in targets)
        is_bank = has_bank(targets[0].manifest)
        return Report(
            **dict(findings),
            client=client,
            models={target.name: target.manifest.model_id for target in targets},
            recipe=", ".join(sorted({target.manifest.recipe for target in targets})),
            level=self._settings.level,
            references=references,
            folds=self._folds,
            summary=summarise(findings, subject),
            network=combined,
            class_exposure=self._exposure,
            advice=advise(
                findings,
                combined,
                self._exposure,
                of_client=client is not None,
                is_ridge=is_ridge,
                is_bank=is_bank,
            ),
            notes=self.notes,
        )

    def _note_groups(self, targets: Sequence[TargetModel], refit: bool = False) -> None:
        """Note the images left out. Refits keep each group on one side, whatever the model did."""
        targets = [target for target in targets if not target.manifest.privacy]
        straddling = 0 if refit else sum(len(target.straddling) for target in targets)
        judged = sum(len(t.representatives if refit else t.candidates) for t in targets)
        repeats = sum(len(target.grouped[0]) for target in targets) - judged - straddling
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
        models = {target.name: target.manifest.model_id for target in targets}
        if has_bank(targets[0].manifest):
            # No calibration has a say in a distance.
            network = replace(network, calibrated=False)
            judged = [(t, t.sample(_usable(t, network, t.candidates), most)) for t in targets]
            observed = observe_banks(judged, progress, combined_distances(network, models))
            return judge(observed, (), self._settings.level)
        encoder = network.encoder() if network.encoder else None
        for target in targets:
            usable = _usable(target, network, target.candidates if among is None else among)
            labels = target.manifest.labels
            if listed := network.class_list:
                labels = tuple(listed.name_of(label) or label for label in labels)
            if listed and target.marks is None:
                is_listed = np.array([bool(listed.name_of(x)) for x in target.source.labels])
                usable = usable[is_listed[target.source.targets("train")[usable]]]
            images = target.load(target.sample(usable, most), network.input_size, encoder)
            parts.append(replace(images, labels=labels))
        pixels = np.concatenate([part.pixels for part in parts])
        if len(pixels) < 2 * LEAST_TO_ATTACK:
            return _too_few(len(pixels))
        encoded = [part.features for part in parts if part.features is not None]
        combined = network.ask(
            models, pixels, np.concatenate(encoded) if encoded else None, progress
        )
        self.notes += combined.notes
        truths = np.concatenate([_targets_among(combined.labels, p) for p in parts if len(p)])
        is_member = [t.is_member(part.indices) for t, part in zip(targets, parts, strict=True)]
        if references and among is not None:
            references = references.of_images(np.searchsorted(among, parts[0].indices))
        observed = Observed(combined.answer, truths, np.concatenate(is_member), None, references)
        return judge(observed, combined.labels, self._settings.level)
