"""The limit: decoding, the models and the rule in one process, with no network."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coinfer.core.lifecycle import cores
from coinfer.images.decoding import decode
from coinfer.models.runtime import Model
from coinfer.strategies import AUTO
from coinfer_lab.bench.combining import cohort_of
from coinfer_lab.bench.figures import Run


def measure_limit(folders: Sequence[Path], images: Sequence[bytes], seconds: float) -> Run:
    """Images a second in full batches, times the cores; and the microseconds of each step."""
    models, cohort = [Model(folder) for folder in folders], cohort_of(folders)
    size = max(model.manifest.input_size for model in models)
    spent, done = np.zeros(3), -len(images)
    while spent.sum() < seconds:
        times = [time.thread_time()]
        pixels = np.stack([decode(image, size) for image in images])
        times.append(time.thread_time())
        answers = [model.answer(pixels) for model in models]
        times.append(time.thread_time())
        AUTO(cohort.votes(answers))
        done += len(images)
        # The first batch only warms up.
        spent += np.diff([*times, time.thread_time()]) * (done > 0)
    steps = dict(
        zip(["decode_us", "models_us", "rule_us"], (spent / done * 1e6).tolist(), strict=True)
    )
    return {"rate": float(cores() * done / spent.sum()), **steps}
