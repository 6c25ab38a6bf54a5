"""What a site would gain by joining: its model alone against the network, on its own images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.audit.targets import open_target
from coinfer.core.arrays import Integers
from coinfer.core.kinds import SINGLE_LABEL
from coinfer.core.labels import label_key
from coinfer.datasets.catalog import open_source
from coinfer.datasets.options import DataOptions, join_spec, split_spec
from coinfer.datasets.source import Source, Split
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.kinds import COMPARERS
from coinfer.models.runtime import Model
from coinfer.sdk.local import LocalEncoder, offered_encoder
from coinfer.sdk.surveys import (
    Progress,
    Surveyor,
    class_names,
    evenly_spread,
    own_task,
    ready_cohort,
)
from coinfer.sdk.transport import Transport
from coinfer.strategies import STRATEGIES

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
    kind = STRATEGIES[model.spec.strategy].kind
    if kind not in COMPARERS:
        raise InvalidInput(
            f"--model is not for a model of the kind {kind}; drop it to score the network alone"
        )
    if split_spec(data)[1].kind not in (SINGLE_LABEL, kind):
        raise InvalidInput(f"this model is {kind}; drop --kind")
    source, split, indices = _unseen(model, join_spec(data, DataOptions(kind=kind)), state)
    if (wanted := own_task(gateway)["kind"]) != kind:
        raise InvalidInput(f"the task is {wanted}, and this model {kind}; name another --task")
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
    own, parts = class_names(gateway, model.manifest.labels), []
    pixels = source.load(split, model.manifest.input_size, np.array(asked.indices)).pixels
    for start in range(0, len(pixels), _BATCH):
        parts.append(model.answer(pixels[start : start + _BATCH]).probabilities)
        progress(min(1, (start + _BATCH) / len(pixels)), "(asking the model)")
    cohort = ready_cohort(gateway)
    theirs = _held(cohort.labels, cohort.by_class(cohort.counts))
    ours, groups = _held(own, model.manifest.counts), source.groups(split)[asked.indices]
    return {
        **COMPARERS[kind].compare(asked, own, np.concatenate(parts), groups, [*theirs.values()]),
        "kind": kind,
        "rule": rule,
        "split": "test" if split == "test" else "held-out",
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


def _held(labels: Sequence[str], counts: Iterable[float]) -> dict[str, str]:
    return {label_key(label): label for label, count in zip(labels, counts, strict=True) if count}
