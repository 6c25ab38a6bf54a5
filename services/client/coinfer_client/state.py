"""What a client serves now, and what it tells the aggregators about that."""

import hashlib
import time
from collections.abc import Hashable
from dataclasses import replace

from coinfer.core.changes import Changes
from coinfer.core.declarations import check_model
from coinfer.core.spec import ClientStatus, State
from coinfer.core.tasks import Pin
from coinfer.errors import Unavailable
from coinfer.models.runtime import Model

_OVERLAP_SECONDS = 60.0
"""How long a replaced model still answers the queries that were meant for it."""


class ClientState:
    def __init__(self, status: ClientStatus, trains: bool = False, task: str = "") -> None:
        self.task = task
        """The task that it serves. One that names none learns it from an aggregator."""
        self.name = status.name
        self.changes = Changes()
        self.progress = 0.0
        self.is_leaving = False
        self.current: Model | None = None
        self.accepted: dict[Hashable, Model] = {}
        """The model that each aggregator last took. It stays in use where a newer is refused."""
        self.pins: dict[Hashable, list[Pin]] = {}
        """What each aggregator that it has joined asks it to keep for snapshots."""
        self.kept: dict[str, Model] = {}
        """Those that it does keep, by id."""
        self._status = status
        self._trains = trains
        self._previous: Model | None = None
        self._swapped_at = 0.0

    def report_progress(self, done: float) -> None:
        self.progress = done
        self.changes.announce()

    def serve(self, model: Model) -> None:
        check_model(model.spec, max_classes=len(model.manifest.labels))
        self._previous, self.current, self._swapped_at = self.current, model, time.monotonic()
        self.report_progress(1)

    def leave(self) -> None:
        self.is_leaving = True
        self.changes.announce()

    def status(self, model: Model | None) -> ClientStatus:
        """For an aggregator that is offered `model`, but without that model's long description."""
        state: State = "leaving" if self.is_leaving else "ready" if model else "training"
        recipe = model.manifest.recipe if model else self._status.recipe
        # An owner may serve a model folder under several names, but a part of a sum counts once.
        twin_key = _twin_key(model) if model and (self._trains or model.spec.contribution) else ""
        return replace(
            self._status, state=state, progress=self.progress, recipe=recipe, twin_key=twin_key
        )

    def model(self, model_id: str) -> Model:
        """The model with this id, or the current one for an empty id."""
        if self._previous and time.monotonic() - self._swapped_at > _OVERLAP_SECONDS:
            self._previous = None
        if model_id in self.kept:
            return self.kept[model_id]
        if self.current is None:
            raise Unavailable(f"{self.name} is still training; ask again when it is ready")
        for model in (self.current, self._previous, *self.accepted.values()):
            if model and model_id in ("", model.model_id):
                return model
        raise Unavailable(f"{self.name} now serves another model; ask again")


def _twin_key(model: Model) -> str:
    """A digest that only a holder of the model can make. Anyone could claim its public id."""
    checksums = [model.manifest.checksums[graph] for graph in model.manifest.graphs]
    return hashlib.sha256(" ".join(["twin", model.model_id, *checksums]).encode()).hexdigest()
