"""A bank of the patches of a site's good images. See `coinfer.strategies.patches`."""

import logging
from dataclasses import replace

from coinfer.core.kinds import GOOD
from coinfer.learning.banks import fit_bank
from coinfer.learning.job import Job, Trained
from coinfer.learning.recipes.settings import PatchesSettings

log = logging.getLogger(__name__)

_MOST_NAMED = 5


def train(job: Job[PatchesSettings]) -> Trained:
    assert job.encoder
    assert job.source
    gpu = job.wanted_device != "cpu"
    bank = fit_bank(job.source, job.train.indices, job.encoder, job.progress, gpu)
    if named := [f"{name!r} ({distance:.2f})" for name, distance in bank.oddest[:_MOST_NAMED]]:
        log.info("the oddest good images, which must show no defect: %s", ", ".join(named))
    trained = job.on_encoder(
        bank.head,
        labels=[job.source.options.normal or GOOD],
        counts=[len(bank.indices)],
        trained_on=bank.indices.tolist(),
    )
    if skipped := len(job.train) - len(bank.indices):
        warning = f"{skipped} of its good images are too long or cannot be encoded; see its log"
        return replace(trained, warnings=(warning,))
    return trained
