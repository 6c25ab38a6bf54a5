"""What a client serves now, and what it tells the aggregators about that."""

import time

from coinfer.core.changes import Changes
from coinfer.core.declarations import check_model
from coinfer.errors import Unavailable
from coinfer.models.runtime import Model
from coinfer.transport.statuses import pack_model
from coinfer.v1.common_pb2 import STATE_LEAVING, STATE_READY, STATE_TRAINING, ClientInfo

_OVERLAP_SECONDS = 60.0
"""How long a replaced model still answers the queries that were meant for it."""


class Standing:
    def __init__(self, name: str, recipe: str) -> None:
        self.info = ClientInfo(name=name, state=STATE_TRAINING, recipe=recipe)
        self.changes = Changes()
        self.current: Model | None = None
        self._previous: Model | None = None
        self._swapped_at = 0.0

    def report_progress(self, done: float) -> None:
        self.info.progress = done
        self.changes.announce()

    def serve(self, model: Model) -> None:
        manifest = model.manifest
        check_model(model.spec, max_classes=len(manifest.labels))
        self._previous, self.current, self._swapped_at = self.current, model, time.monotonic()
        self.info.model.CopyFrom(pack_model(model.spec))
        self.info.recipe, self.info.state = manifest.recipe, STATE_READY
        self.report_progress(1)

    def leave(self) -> None:
        self.info.state = STATE_LEAVING
        self.changes.announce()

    def model(self, model_id: str) -> Model:
        """The model with this id, or the current one for an empty id."""
        if self._previous and time.monotonic() - self._swapped_at > _OVERLAP_SECONDS:
            self._previous = None
        if self.current is None:
            raise Unavailable(f"{self.info.name} is still training; ask again when it is ready")
        for model in (self.current, self._previous):
            if model and model_id in ("", model.model_id):
                return model
        raise Unavailable(f"{self.info.name} now serves another model; ask again")
