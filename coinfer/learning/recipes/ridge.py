"""A site's part of ridge regression on all sites' images. See `coinfer.strategies.ridge`."""

import logging
from dataclasses import replace

from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import RidgeSettings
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
    if not (settings.epsilon and settings.private):
        return job.on_encoder(RidgeHead.fit(images.features, images.targets, len(images.labels)))
    if job.encoder and job.encoder.reference() is None:
        log.warning("%s", NO_REFERENCE)
    promise = settings.epsilon, settings.delta, settings.group_cap or 1
    groups = settings.weighed(job.groups)
    head = noisy_release(images.features, images.targets, job.held, *promise, groups=groups)
    counts = head.counts.astype(int).tolist()
    needed = _LEAST_IMAGES_OVER_NOISE * noise_edge(head.noise, len(head.gram))
    trained = job.on_encoder(head, counts=counts)
    return replace(trained, warnings=settings.too_small(sum(counts), needed, job.groups))
