"""What a site would gain by joining: its model alone against the network, on its own images."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coinfer.audit.targets import open_target
from coinfer.core.arrays import Integers, Mask
from coinfer.core.labels import label_key
from coinfer.datasets.catalog import open_source
from coinfer.datasets.source import Source, Split
from coinfer.errors import InvalidInput, Unavailable
from coinfer.models.runtime import Model
from coinfer.sdk.local import LocalEncoder, offered_encoder
from coinfer.sdk.surveys import Progress, Surveyor, class_names, evenly_spread, ready_cohort
from coinfer.sdk.transport import Transport

_BATCH = 64


def measure_gain(
    gateway: Transport,
    folder: Path,
    data: str,
    state: Path,
    rule: str | None,
    limit: int | None,
    progress: Progress,
) -> dict[str, Any]:
    """The network is sent features, and neither an image nor a label."""
    model = Model(folder)
    source, split, indices = _unseen(model, data, state)
    try:
        _, digest = offered_encoder(gateway)
    except InvalidInput:
        raise InvalidInput(
            "no ready client takes features, so the network cannot be asked without sending "
            "images; ask its operator for an encoder and a client of ridge or backbone"
        ) from None
    encoder = LocalEncoder(gateway, digest)
    rule = rule or str(gateway.json("GET", "/v1/rules")["default"])
    indices = evenly_spread(indices, limit)
    # A flag would change the network's labels, and the site's model has none.
    asked = Surveyor(gateway, source, split, indices, progress, encoder).ask(
        [rule], calibrated=False
    )
    if asked.errors:
        raise Unavailable(asked.errors[rule])
    own, guesses = class_names(gateway, model.manifest.labels), []
    pixels = source.load(split, model.manifest.input_size, np.array(asked.indices)).pixels
    for start in range(0, len(pixels), _BATCH):
        answer = model.answer(pixels[start : start + _BATCH])
        guesses += [own[column] for column in answer.probabilities.argmax(1)]
        progress(len(guesses) / len(pixels), "(asking the model)")
    truths = _keys(asked.truths)
    alone, network = _keys(guesses) == truths, _keys(asked.guesses[rule]) == truths
    cohort = ready_cohort(gateway)
    theirs = _held(cohort.labels, cohort.by_class(cohort.counts))
    ours, shared = _held(own, model.manifest.counts), np.isin(truths, list(theirs))
    return {
        **_compare(alone, network),
        "rule": rule,
        "split": "test" if split == "test" else "held-out",
        "shared_classes": _compare(alone[shared], network[shared]) if shared.any() else None,
        "classes": {
            name: _compare(alone[rows := truths == label_key(name)], network[rows])
            for name in sorted(set(asked.truths))
        },
        "classes_gained": sorted(theirs[key] for key in theirs.keys() - ours.keys()),
        "classes_brought": sorted(ours[key] for key in ours.keys() - theirs.keys()),
        "has_joined": any(each.model_id == model.model_id for each in cohort.models),
    }


def _unseen(model: Model, data: str, state: Path) -> tuple[Source, Split, Integers]:
    """The model's held-out images, or the test split for one that lists none."""
    name, manifest = model.folder.resolve().name, model.manifest
    if manifest.held_out:
        target = open_target(name, model.folder, [data], state)
        if len(held_out := np.setdiff1d(manifest.held_out, target.straddling)):
            return target.source, "train", held_out
    source = open_source(data, state)
    if not (size := len(source.targets("test"))):
        raise InvalidInput(
            f"the model {name!r} holds out no image, and {data!r} has no test split; "
            "fit it with a --hold-out above 0, or add a folder test/"
        )
    return source, "test", np.arange(size)


def _keys(labels: Sequence[str]) -> NDArray[np.str_]:
    return np.array([label_key(label) for label in labels])


def _held(labels: Sequence[str], counts: Iterable[float]) -> dict[str, str]:
    return {label_key(label): label for label, count in zip(labels, counts, strict=True) if count}


def _compare(alone: Mask, network: Mask) -> dict[str, Any]:
    """The interval is Bonett and Price's for paired proportions, at 95%."""
    total = len(alone) + 2
    won, lost = (int((a & ~b).sum() + 1) / total for a, b in [(network, alone), (alone, network)])
    half = 1.96 * math.sqrt((won + lost - (won - lost) ** 2) / total)
    return {
        "images": len(alone),
        "alone": float(alone.mean()),
        "network": float(network.mean()),
        "gain": float(network.mean() - alone.mean()),
        "gain_interval": [max(-1.0, won - lost - half), min(1.0, won - lost + half)],
    }
