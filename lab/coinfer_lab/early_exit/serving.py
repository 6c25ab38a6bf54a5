"""How much processor time early exits save in the runtime that clients serve with."""

import time
from pathlib import Path

from coinfer.core.arrays import Pixels
from coinfer.models.runtime import Model

_REPEATS = 3
_SINGLE_IMAGES = 100


def _seconds(model: Model, pixels: Pixels, batch: int) -> float:
    started = time.process_time()
    for start in range(0, len(pixels), batch):
        model.answer(pixels[start : start + batch])
    return time.process_time() - started


def time_saved(
    with_exits: Path, without: Path, pixels: Pixels, threshold: float
) -> dict[str, float]:
    """The share of time saved on `pixels: [images, size, size, 3]`; negative if exits cost more."""
    cascade, whole = Model(with_exits), Model(without)
    cascade.manifest = cascade.manifest.model_copy(update={"exit_threshold": threshold})
    saved = {}
    for name, images, batch in (
        ("batch", pixels, len(pixels)),
        ("single", pixels[:_SINGLE_IMAGES], 1),
    ):
        # In turns, and the best of each, so that other work on the machine hits both alike.
        tries = [[_seconds(m, images, batch) for m in (cascade, whole)] for _ in range(_REPEATS)]
        early, late = map(min, zip(*tries, strict=True))
        saved[name] = round(1 - early / late, 3)
    return saved
