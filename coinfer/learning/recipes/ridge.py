"""A site's part of ridge regression on all sites' images. See `coinfer.strategies.ridge`."""

import logging
from dataclasses import replace

from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import RidgeSettings
from coinfer.strategies.findings import release as findings
from coinfer.strategies.findings.head import FindingsHead
from coinfer.strategies.ridge.algebra import noise_edge
from coinfer.strategies.ridge.head import RidgeHead
from coinfer.strategies.ridge.release import noisy_release

log = logging.getLogger(__name__)

NO_REFERENCE = (
    "the encoder has no reference images, so noise costs more accuracy than it must; "
    "its operator can add some with `coinfer encoder --reference DIR`"
)
_LEAST_IMAGES_OVER_NOISE = 1.12


def train(job: Job[RidgeSettings]) -> Trained:
    images, settings = job.train, job.settings
    assert images.features is not None
    kind, targets = RidgeHead, images.targets
    if images.marks is not None:
        kind, targets = FindingsHead, images.marks
    if not (settings.epsilon and settings.private):
        return job.on_encoder(kind.fit(images.features, targets, len(images.labels)))
    if job.encoder and job.encoder.reference() is None:
        log.warning("%s", NO_REFERENCE)
    promise = settings.epsilon, settings.delta, settings.group_cap or 1
    groups = settings.weighed(job.groups)
    head: RidgeHead
    if images.marks is None:
        head = noisy_release(images.features, targets, job.held, *promise, groups=groups)
        total = head.counts.sum()
    else:
        head = findings.noisy_release(images.features, images.marks, *promise, groups=groups)
        total = head.images
    needed = _LEAST_IMAGES_OVER_NOISE * noise_edge(head.noise, len(head.gram))
    trained = job.on_encoder(head, counts=head.counts.astype(int).tolist())
    return replace(trained, warnings=settings.too_small(int(total), needed, job.groups))
