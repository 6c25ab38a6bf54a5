"""What a site does for a snapshot only with --share-with: its part of the head, and counts."""

import logging

from coinfer.core.child import run_in_child
from coinfer.core.lifecycle import cores
from coinfer.core.matrices import Matrix
from coinfer.datasets.holdout import Selection
from coinfer.decisions.orders import Audience, CountOrder, PartOrder, is_shared
from coinfer.errors import CoinferError, Forbidden, InvalidInput
from coinfer.models.kept import KeptModel
from coinfer.models.runtime import Model
from coinfer.privacy.ledger import BudgetSpent
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from coinfer_client.store import wait_for_lock
from coinfer_client.validation import Declined, SiteValidation

log = logging.getLogger(__name__)


class Sharer:
    def __init__(self, state: ClientState, settings: ClientSettings, selection: Selection) -> None:
        self._state, self._settings, self._selection = state, settings, selection

    async def do(self, kind: str, content: bytes) -> bytes:
        try:
            wanted = (PartOrder if kind == "part" else CountOrder).model_validate_json(content)
        except ValueError:
            raise InvalidInput(
                "the order cannot be read; run the same release everywhere"
            ) from None
        if isinstance(wanted, CountOrder):
            return await self._count(wanted)
        if (part := self._model(wanted.model_id, wanted.audience).part) is None:
            raise InvalidInput("its model is no part of a pooled head")
        log.info("giving its part of a pooled head, which goes to %s", wanted.audience)
        return Matrix.of(part).model_dump_json().encode()

    def _model(self, model_id: str, audience: Audience) -> Model:
        if not is_shared(self._settings.share_with, audience):
            raise Forbidden(f"it has no --share-with {audience}")
        if not (model := self._state.kept.get(model_id)):
            raise InvalidInput("it does not serve that model")
        return model

    async def _count(self, wanted: CountOrder) -> bytes:
        subjects = list(filter(None, [wanted.subject, wanted.rival]))
        models = [self._model(subject.model_id, "members") for subject in subjects]
        # Only the steps of one kind share a spend of ε, so an order may not mix them.
        heads = {subject.answers.head.strategy for subject in subjects}
        if len(heads | {model.spec.strategy for model in models}) > 1:
            raise InvalidInput("its model is no part of that head")
        copies = (KeptModel.of(self._settings.state, self._state.name, m.model_id) for m in models)
        folders = [copy.folder for copy in copies]
        job = SiteValidation(wanted, folders, self._settings, self._selection)
        try:
            # Clients of one state folder share a machine's memory.
            turns = [f"validation-{turn}" for turn in range(cores())]
            with await wait_for_lock(self._settings.state, turns):
                counts = await run_in_child(
                    job.run,
                    lambda done: None,
                    name="the validation",
                    variables={"OMP_NUM_THREADS": "1"},
                    # Queries come first.
                    nice=5,
                )
        except (CoinferError, OSError) as error:
            log.warning("gave no counts for the snapshot %r: %s", wanted.subject.snapshot, error)
            # Other messages may name the site's files.
            told = str(error) if isinstance(error, Declined) else "see its log"
            if isinstance(error, BudgetSpent):
                told = "its held-out images' budget of ε is spent"
            raise InvalidInput(told) from None
        log.info("gave counts for the snapshot %r (%s)", wanted.subject.snapshot, wanted.step)
        return counts
