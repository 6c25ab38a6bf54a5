"""The paper's baseline: one network, trained by plain SGD."""

from functools import partial

from torch.nn import functional

from coinfer.learning.classifier import Classifier, one_class_warnings
from coinfer.learning.job import Job, Trained
from coinfer.learning.networks import build_network
from coinfer.learning.recipes.settings import NetworkSettings, PlainSettings
from coinfer.learning.sgd import BATCH, run_epochs

RATE = 0.0025
_EPOCHS = 50
# At this rate LeNet sits on a plateau for its first several hundred steps, however few the images.
_LEAST_STEPS = 2000


def epochs(job: Job[NetworkSettings]) -> int:
    return job.epochs(_EPOCHS, BATCH, _LEAST_STEPS)


def untrained(job: Job[NetworkSettings]) -> Classifier:
    network = build_network(job.settings.network_name, len(job.train.labels), job.settings.size)
    return Classifier(network, job.train.counts).to(job.device)


def fit(job: Job[NetworkSettings]) -> Classifier:
    classifier = untrained(job)
    run_epochs(classifier.network, job.train, epochs(job), RATE, job.progress)
    return classifier


def train(job: Job[PlainSettings]) -> Trained:
    if not job.settings.private:
        return Trained([fit(job)], warnings=one_class_warnings(job.train.counts))
    from coinfer.learning import dp_sgd

    network, schedule = untrained(job).network, dp_sgd.schedule_for(job)
    dp_sgd.fit(network, partial(functional.cross_entropy, reduction="none"), job, schedule)
    return schedule.trained([Classifier(network, schedule.counts)])
