"""A site's part of ridge regression on all sites' images. See `coinfer.aggregation.moments`."""

from coinfer.errors import InvalidInput
from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import RidgeSettings
from coinfer.models.heads import RidgeHead


def train(job: Job[RidgeSettings]) -> Trained:
    if job.settings.private:
        raise InvalidInput("the recipe ridge adds no noise yet; give --epsilon inf")
    images = job.train
    assert images.features is not None
    return job.on_encoder(RidgeHead.fit(images.features, images.targets, len(images.labels)))
