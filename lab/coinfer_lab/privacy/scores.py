"""One recipe's network under each defence: its accuracy, and what the auditor finds in it."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from coinfer.audit.attacks.observed import Observed, References
from coinfer.audit.settings import AuditSettings
from coinfer.audit.targets import TargetModel
from coinfer.audit.verdicts import LEAST_TO_ATTACK, judge
from coinfer.core.answers import Answer
from coinfer.core.arrays import Mask
from coinfer.core.audits import Findings
from coinfer.datasets.source import Dataset
from coinfer.privacy.defences import Defence, defend
from coinfer.strategies import RULES, Cohort, Votes
from coinfer_lab.cells import Result
from coinfer_lab.pool import Progress
from coinfer_lab.simulation import Simulation, accuracy, cached_answer, client_of, targets_in

_AUDIT = AuditSettings()
_REFERENCES = 2


@dataclass(frozen=True)
class _Sample:
    images: Dataset
    is_member: Mask


def _sample(target: TargetModel, most: int) -> _Sample:
    images = target.load(target.sample(target.candidates, most))
    return _Sample(images, target.is_member(images.indices))


def _pooled(targets: Sequence[TargetModel]) -> _Sample:
    """What an audit of the whole network judges."""
    parts = [_sample(target, _AUDIT.audit_images // len(targets)) for target in targets]
    images = targets[0].load(np.concatenate([part.images.indices for part in parts]))
    members = np.concatenate([part.images.indices[part.is_member] for part in parts])
    return _Sample(images, np.isin(images.indices, members))


def _references(target: TargetModel, sample: _Sample) -> References:
    from coinfer.audit.references import train_references

    return train_references(target, sample.images.indices, _REFERENCES, None, lambda done: None)


def _means(findings: Sequence[Findings]) -> Result:
    """Each attack's mean figures over clients, and how many of the clients leak."""
    attacked = [each.attacks for each in findings if each.attacks]
    attacks = {}
    for name in attacked[0] if attacked else ():
        rates = [each[name].tpr_at_fpr.get("0.01") for each in attacked]
        shown = [rate for rate in rates if rate is not None]
        attacks[name] = {
            "auc": round(statistics.mean(each[name].auc for each in attacked), 4),
            "tpr_at_1_percent": round(statistics.mean(shown), 4) if shown else None,
        }
    verdicts = [each.verdict for each in findings]
    members = sum(each.members for each in findings)
    return {"verdicts": verdicts, "members": members, "attacks": attacks}


def score(
    simulation: Simulation,
    defences: Mapping[str, Defence],
    with_references: int,
    progress: Progress,
) -> Result:
    """`with_references` clients, from the first, are also attacked by lira and rmia."""
    folders = [simulation.model(slot) for slot in simulation.slots]
    manifests = simulation.manifests()
    targets = [
        TargetModel(f.name, m, simulation.source, f)
        for f, m in zip(folders, manifests, strict=True)
    ]
    cohort = Cohort([client_of(target.name, target.manifest) for target in targets])

    def answer(folder: Path, images: Dataset, defence: Defence) -> Answer:
        return defend(cached_answer(folder, images.pixels, simulation.state), defence)

    def votes(images: Dataset, defence: Defence) -> Votes:
        return cohort.votes([answer(folder, images, defence) for folder in folders])

    direct: dict[str, list[Findings]] = {name: [] for name in defences}
    calibrated: dict[str, list[Findings]] = {name: [] for name in defences}
    for number, (folder, target) in enumerate(zip(folders, targets, strict=True)):
        sample = _sample(target, _AUDIT.audit_images)
        images = sample.images
        if len(images) < 2 * LEAST_TO_ATTACK:
            continue
        references = _references(target, sample) if number < with_references else None
        for name, defence in defences.items():
            observed = Observed(answer(folder, images, defence), images.targets, sample.is_member)
            direct[name].append(judge(observed, images.labels, _AUDIT.level))
            if references:
                observed = replace(observed, references=references)
                calibrated[name].append(judge(observed, images.labels, _AUDIT.level))
        progress((number + 1) / (len(targets) + 1))

    test, pooled, results = simulation.test(), _pooled(targets), {}
    for name, defence in defences.items():
        on_test, on_pooled = votes(test, defence), votes(pooled.images, defence)
        result = RULES["auto"](on_pooled)
        combined = Answer(result.probabilities, result.familiarity)
        observed = Observed(combined, targets_in(on_pooled, pooled.images), pooled.is_member)
        results[name] = {
            "accuracy": round(accuracy(RULES["auto"](on_test), on_test, test), 4),
            "clients": _means(direct[name]),
            "with_references": _means(calibrated[name]),
            "network": _means([judge(observed, on_pooled.labels, _AUDIT.level)]),
        }
    return results
