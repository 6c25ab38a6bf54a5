"""A client's model and answers in the classes of the operator's list."""

import hashlib
from dataclasses import replace

import numpy as np

from coinfer.core.arrays import Floats, Tensors
from coinfer.core.class_list import ClassList
from coinfer.core.labels import listed
from coinfer.core.spec import ModelSpec


class Relabelling:
    """Aliases of one class are added up, and a class outside the list is left out."""

    def __init__(self, model: ModelSpec, classes: ClassList) -> None:
        columns: dict[str, list[int]] = {}
        outside = []
        for column, label in enumerate(model.labels):
            if name := classes.name_of(label):
                columns.setdefault(name, []).append(column)
            elif model.counts[column]:
                outside.append(label)
        counts = tuple(sum(model.counts[column] for column in own) for own in columns.values())
        self.only_renames = len(columns) == len(model.labels)
        digest = hashlib.sha256(repr(list(columns.values())).encode()).hexdigest()[:16]
        merging = "" if self.only_renames else digest
        self.model = replace(model, labels=tuple(columns), counts=counts, merging=merging)
        self.warnings = [
            f"the network's class list lacks {listed(outside)}, so answers leave that out; rename "
            "it, or ask the operator to add it to --classes, as a class or an alias"
        ] * bool(outside)
        self._order = np.array([column for own in columns.values() for column in own], np.intp)
        sizes = np.array([len(own) for own in columns.values()], np.intp)
        self._starts = sizes.cumsum() - sizes
        # Added up as log-probabilities are, two small distances would read as a perfect match.
        self._either: np.ufunc = np.maximum if model.scale.is_of_distances else np.logaddexp

    def __call__(self, reply: Tensors) -> Tensors:
        """A valid reply in the list's classes. Every tensor [images, ..., labels] is merged."""

        def merged(name: str, values: Floats) -> Floats:
            add = self._either if name == "evidence" else np.add
            sums: Floats = add.reduceat(values.take(self._order, -1), self._starts, -1)
            return sums

        reply = {name: merged(name, x) if x.ndim > 1 else x for name, x in reply.items()}
        if "evidence" in reply:
            reply["evidence"] = np.minimum(reply["evidence"], 0)
        if "probabilities" in reply:
            # A client that is sure of a class that is left out says nothing about the others.
            kept = reply["probabilities"] + np.float32(1e-30)
            reply["probabilities"] = kept / kept.sum(1, keepdims=True)
            reply["confidence"] = reply["confidence"] * kept.sum(1).clip(0, 1)
        return reply
