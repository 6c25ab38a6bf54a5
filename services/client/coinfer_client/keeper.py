"""Going on to serve the models that snapshots hold, beside the newest and across restarts."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.models.kept import KeptModel, Note
from coinfer.models.runtime import Model
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState

log = logging.getLogger(__name__)

_LOOK_SECONDS, _RETRY_SECONDS = 1.0, 3.0


class Keeper:
    """An aggregator can pin only a model that this client serves, or has kept for it before."""

    def __init__(
        self, state: ClientState, settings: ClientSettings, check: Callable[[Model], None]
    ) -> None:
        """`check` refuses a model that gives away more than the site's options now allow."""
        self._state, self._settings, self._check = state, settings, check
        self._said: dict[str, str] = {}
        self._retries: dict[str, float] = {}

    async def run(self) -> None:
        state, wanted = self._state, dict[str, set[str]]()
        while True:
            seen, kept = state.changes.count, {}
            # With no aggregator to ask, the last pins stand.
            wanted = {} if state.pins else wanted
            for pin in (pin for pins in state.pins.values() for pin in pins if pin.model_id):
                wanted.setdefault(pin.model_id, set()).update(pin.snapshots)
            for model_id, snapshots in wanted.items():
                if model := await self._kept(model_id, tuple(sorted(snapshots))):
                    kept[model_id] = model
            if kept != state.kept:
                state.kept = kept
                state.changes.announce()
            await state.changes.wait(seen, _LOOK_SECONDS if wanted else None)

    async def _kept(self, model_id: str, snapshots: tuple[str, ...]) -> Model | None:
        state, model = self._state, self._state.kept.get(model_id)
        copy = KeptModel.of(self._settings.state, state.name, model_id)
        note = Note(site=state.name, task=state.task, model_id=model_id, snapshots=snapshots)
        what = f"the model {model_id[:40]!r} for the snapshots {list(snapshots)}"
        news = f"serving {what}; `coinfer snapshot withdraw` ends that"
        try:
            if copy.is_withdrawn:
                if copy.folder.exists():  # It was still being copied then.
                    await asyncio.to_thread(copy.withdraw)
                raise InvalidInput("it is withdrawn")
            if not model and time.monotonic() < self._retries.get(model_id, 0):
                return None
            if model and self._said.get(model_id) == news:
                return model
            with suppress(Unavailable):
                model = model or state.model(model_id)
            model = model or await asyncio.to_thread(self._load, copy, note)
        except (CoinferError, OSError) as error:
            self._retries[model_id] = time.monotonic() + _RETRY_SECONDS
            self._say(model_id, logging.WARNING, f"not serving {what}: {error}")
            return None
        try:
            await asyncio.to_thread(copy.keep, note, model.folder, not self._settings.model)
        except (CoinferError, OSError) as error:
            log.error("a restart will end %s, as it cannot be copied: %s", what, error)
        self._say(model_id, logging.INFO, news)
        return model

    def _load(self, copy: KeptModel, note: Note) -> Model:
        before = copy.note()
        if not before or before.task not in (note.task, DEFAULT_TASK):
            raise InvalidInput(f"{self._settings.state} has no copy of it")
        self._check(model := Model(copy.folder, self._settings.threads))
        return model

    def _say(self, model_id: str, level: int, news: str) -> None:
        if self._said.get(model_id) != news:
            self._said[model_id] = news
            log.log(level, "%s", news)
