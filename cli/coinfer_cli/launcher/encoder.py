"""The encoder that `coinfer up` offers."""

import asyncio
from functools import partial
from pathlib import Path

from coinfer.core.child import run_in_child
from coinfer.core.kinds import ANOMALY
from coinfer.errors import InvalidInput
from coinfer.learning.encoder_store import made_encoder, made_folder
from coinfer.learning.settings import Training
from coinfer.learning.training import check_encoder
from coinfer.models.encoder_folder import DEFAULT_ENCODER, MANIFEST, is_digest, read_encoder
from coinfer_cli.terminal import progress


def offered_encoder(training: Training, state: Path) -> tuple[Path | None, Training]:
    """Its folder, and the settings of clients that fetch it from the aggregator."""
    if not (training.encoder or training.reads("encoder")):
        return None, training
    if training.encoder and is_digest(training.encoder):
        raise InvalidInput("`up` takes an encoder's folder or a model as --encoder, and no digest")
    model, size, used = training.encoder or DEFAULT_ENCODER, None, {"encoder": None}
    if training.reads("backbone") and not training.encoder:
        model, size = training.backbone or model, training.size
        used |= {"backbone": None, "input_size": None}
    folder, patches = Path(model).expanduser(), ANOMALY in training.kinds
    if not (folder / MANIFEST).exists():
        if patches:
            size, used["input_size"] = training.input_size, None
        folder = made_folder(model, size, state, patches)
        if not folder.exists():
            with progress("making the encoder") as update:
                job = partial(made_encoder, model, size, state, patches=patches)
                asyncio.run(run_in_child(job, update, name="making the encoder"))
    check_encoder(read_encoder(folder), training)
    return folder.resolve(), training.model_copy(update=used)
