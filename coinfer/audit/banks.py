"""Asking a bank of patches, or a network of them, about a site's good images."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from coinfer.audit.attacks.distances import NAMES, closeness
from coinfer.audit.attacks.observed import Observed
from coinfer.audit.oracles import NetworkOracle, Progress
from coinfer.audit.targets import TargetModel
from coinfer.core.answers import Answer
from coinfer.core.arrays import Codes, Floats, Integers, no_pixels
from coinfer.learning.banks import encoded_patches
from coinfer.models.runtime import Model
from coinfer.strategies.patches.head import PatchesHead

Distances = Callable[[Codes], Floats]
"""A function from one image's codes, [tiles, grid² × depth], to its distances, [tiles, grid²]."""


def combined_distances(network: NetworkOracle, models: Mapping[str, str]) -> Distances:
    def ask(codes: Codes) -> Floats:
        answer = network.ask(models, no_pixels(len(codes)), codes, lambda done: None).answer
        assert answer.scores is not None
        return answer.scores

    return ask


def observe_banks(
    judged: Sequence[tuple[TargetModel, Integers]], progress: Progress, ask: Distances | None = None
) -> Observed:
    """Each target's images at these ascending positions. By default its own bank answers."""
    rows, is_member, total = list[list[float]](), list[bool](), sum(len(i) for _, i in judged)
    for target, indices in judged:
        assert target.folder
        assert target.encoder
        head, width = Model(target.folder).head, target.encoder.manifest.width
        assert isinstance(head, PatchesHead)
        files = encoded_patches(target.source.encoded("train", indices), target.encoder, gpu=False)
        for side, (_, codes) in zip(target.is_member(indices).tolist(), files, strict=True):
            if codes is not None:
                distances = (ask or head.distances)(codes.reshape(-1, width))
                rows.append(closeness(distances, float(head.floor)))
                is_member.append(side)
            progress(len(rows) / total)
    all_good, scores = np.ones((len(rows), 1)), np.reshape(rows, (-1, len(NAMES)))
    answer, targets = Answer(all_good, all_good[:, 0]), np.zeros(len(rows), np.int64)
    return Observed(answer, targets, np.array(is_member, bool), closeness=scores)
