"""A frozen public encoder, and a head that gives the network nothing but answers."""

from coinfer.core.spec import Scale
from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import BackboneSettings
from coinfer.strategies.voting.means import MeansHead

_WEIGHT = 100.0


def scale_of(digest: str) -> Scale:
    """Evidence compares between clients that have the same encoder."""
    return Scale.of_distances(digest[:16], _WEIGHT)


def train(job: Job[BackboneSettings]) -> Trained:
    images = job.train
    assert job.encoder
    assert images.features is not None
    head = MeansHead.fit(images.features, images.targets, len(images.labels))
    return job.on_encoder(head, scale=scale_of(job.encoder.digest))
