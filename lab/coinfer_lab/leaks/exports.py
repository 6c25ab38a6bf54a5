"""Attacking an exported snapshot as its holder would, with the head's raw scores and directions.

An exact pooled head is that of one site with all the images, so one site stands for a network.
"""

from dataclasses import replace

import numpy as np
from sklearn.metrics import roc_auc_score

from coinfer.audit.settings import AuditSettings
from coinfer.audit.verdicts import judge
from coinfer.core.arrays import Floats, Integers
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.subspace import Subspace
from coinfer_lab.cells import Result
from coinfer_lab.leaks.sites import Site, Sites, mean_findings
from coinfer_lab.pool import Progress


def _signals(site: Site, features: Floats, targets: Integers) -> dict[str, Floats]:
    """Each is higher for a member."""
    head = site.head
    assert isinstance(head, RidgeHead)
    subspace = Subspace.of(head.gram, head.sums.sum(1), float(head.counts.sum()))
    scores = head.scores(features)
    errors = scores - np.eye(scores.shape[1])[targets]
    return {
        "score": scores[np.arange(len(targets)), targets],
        "residual": -np.log(np.linalg.norm(errors, axis=1)),
        "distance": -np.log(subspace.distances(features)),
    }


def measure_export(plan: Sites, progress: Progress) -> Result:
    sites = [plan.train(rows, seed, progress) for seed, rows in enumerate(plan.draw())]
    findings, right, aucs = [], [], dict[str, list[float]]()
    for site in (site for site in sites if len(site.rows) == plan.trained_on):
        peers = [peer for peer in sites if peer is not site]
        seen, (members, others) = plan.observe(site, peers), plan.judged(site.rows)
        assert seen.references
        # An export holds no Gram matrix.
        seen = replace(seen, leverage=None, references=replace(seen.references, leverage=None))
        findings.append(judge(seen, plan.source.labels, AuditSettings().level))
        right.append((seen.answer.probabilities.argmax(1) == seen.targets)[~seen.is_member].mean())
        features = np.vstack([plan.features("train", members), plan.features("test", others)])
        own, *theirs = (_signals(each, features, seen.targets) for each in (site, *peers))
        for name, values in own.items():
            usual = np.mean([each[name] for each in theirs], 0)
            for attack, scores in (name, values), (f"{name}-lira", values - usual):
                aucs.setdefault(attack, []).append(roc_auc_score(seen.is_member, scores))
    result: Result = {"accuracy": round(float(np.mean(right)), 4)} | mean_findings(findings)
    result["auc"] |= {name: round(float(np.mean(each)), 4) for name, each in aucs.items()}
    return result
