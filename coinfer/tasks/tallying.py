"""Asking a snapshot's sites for the counts of one step of a validation."""

import asyncio
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from coinfer.core.spec import ModelSpec
from coinfer.core.storage import digest_bytes
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.decisions.counts import Counts, Sheet, sent
from coinfer.decisions.orders import CountOrder, Standalone, Step, Subject
from coinfer.errors import CoinferError, InvalidInput, Unavailable
from coinfer.evaluation.validation_kinds import VALIDATIONS
from coinfer.federation.members import ClientProxy
from coinfer.tasks.sharing import Shared, order, standalone

_MOST_HELD_OUT = 100
"""For each training image."""
_STEP_SECONDS = 3600.0
"""A site that has lost its cache must encode its held-out images again."""


class Version(NamedTuple):
    """A snapshot with the calibration that its sites are to judge."""

    shared: Shared
    answers: Standalone
    folds: tuple[Calibration, ...] = ()

    @classmethod
    def as_stored(cls, shared: Shared) -> "Version":
        folds = shared.snapshot.snapshot.folds
        every = Calibrations.from_bytes(folds.encode()).every if folds else ()
        return cls(shared, standalone(shared), every)

    @property
    def identity(self) -> object:
        """Equal for snapshots that have the same head."""
        snapshot = self.shared.snapshot
        return snapshot.snapshot.status.members, snapshot.class_digest, snapshot.definition.normal

    def model_of(self, site: str) -> ModelSpec:
        if not (member := self.shared.snapshot.members.get(site)) or not member.model:
            raise InvalidInput("it is no site of the other snapshot")
        return member.model

    def subject_for(self, site: str) -> Subject:
        snapshot, model = self.shared.snapshot, self.model_of(site)
        classes = snapshot.definition.classes
        names = [classes.name_of(each) or "" for each in model.labels] if classes else model.labels
        return Subject(
            snapshot=snapshot.snapshot.frozen.name,
            answers=self.answers,
            folds=self.folds,
            model_id=model.model_id,
            columns=self.shared.ready.cohort.label_space.positions(names).tolist(),
        )


class Replies(NamedTuple):
    sheets: dict[str, Sheet]
    absent: dict[str, str]
    """Why each other site gave none."""


async def ask_for_counts(
    step: Step, versions: Sequence[Version], progress: Callable[[float], None]
) -> Replies:
    """`versions` are the snapshot, and in a comparison its rival. One site at least must count."""
    clients, sheets, absent = versions[0].shared.ready.clients, dict[str, Sheet](), {}
    validation = _digest(*(version.identity for version in versions))
    calibrations = (version.answers.calibration for version in versions)
    key = _digest(validation, step, *(c and c.model_dump(mode="json") for c in calibrations))

    async def ask(client: ClientProxy) -> None:
        name = client.status.name
        try:
            subject, rival = (*(version.subject_for(name) for version in versions), None)[:2]
            wanted = CountOrder(
                step=step, validation=validation, key=key, subject=subject, rival=rival
            )
            reply = await order(client, "counts", wanted, _STEP_SECONDS)
            sheets[name] = _checked(reply, wanted, [each.model_of(name) for each in versions])
        except Unavailable as error:
            raise Unavailable(f"{name!r} gave no counts: {error}; run this again") from error
        except CoinferError as error:
            absent[name] = str(error)
        progress((len(sheets) + len(absent)) / len(clients))

    progress(0)
    for failure in filter(None, await asyncio.gather(*map(ask, clients), return_exceptions=True)):
        raise failure
    if not sheets:
        reasons = "; ".join(f"{name}: {why}" for name, why in sorted(absent.items())[:5])
        raise InvalidInput(f"no site gave counts ({reasons})")
    return Replies(dict(sorted(sheets.items())), absent)


def _checked(reply: bytes, wanted: CountOrder, models: Sequence[ModelSpec]) -> Sheet:
    most = _MOST_HELD_OUT * max(model.images or sum(model.counts) for model in models)
    is_private, subject = any(model.privacy for model in models), wanted.subject
    head, trained = (
        subject.answers.head,
        np.array(subject.columns)[np.flatnonzero(models[0].counts)],
    )
    held = np.isin(np.arange(len(head.labels)), trained) | (not is_private)
    tables = sent(VALIDATIONS[head.kind].judged.tables(wanted.step, subject.labelled), is_private)
    with suppress(ValueError):
        sheet = Sheet(Counts.model_validate_json(reply), tables, held)
        if bool(sheet.counts.sigma) == is_private and sheet.fits(most):
            return sheet
    raise InvalidInput("its counts do not add up")


def _digest(*facts: object) -> str:
    return digest_bytes(json.dumps(facts, sort_keys=True).encode())[:16]
