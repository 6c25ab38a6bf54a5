"""What a site has spent of its privacy: an entry for each noisy release, with its images."""

import logging
import math
from collections.abc import Sequence, Set
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from coinfer.core.spec import Unit
from coinfer.core.storage import check_version, locked, write_file
from coinfer.errors import BadFormat, InvalidInput

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
Purpose = Literal["fit", "validation"]
"""Fits use the training images, and validations the held-out ones. Each has its own budget."""


class BudgetSpent(InvalidInput):
    """Another fit would pass the budget."""


class Spend(BaseModel):
    epsilon: float = Field(gt=0, allow_inf_nan=False)
    delta: float = Field(gt=0, lt=1)
    unit: Unit
    model: str
    """The name of the folder that the fit was for."""
    time: datetime
    model_id: str = ""
    state: str = ""
    """The state folder that the model lies in."""
    place: str = ""
    """The folder or sheet of the data."""
    images: frozenset[str] = frozenset()
    """The images' keys. A spend from format 1 has none, until a client knows it for its own."""
    purpose: Purpose = "fit"


class _Versioned(BaseModel):
    format_version: int


class _Content(_Versioned):
    spends: list[Spend]


def read_spends(path: Path) -> list[Spend]:
    """A damaged ledger is an error, as reading it as empty would lose spends."""
    try:
        content = path.read_bytes()
        version = _Versioned.model_validate_json(content).format_version
        check_version(f"the ledger {path}", version, FORMAT_VERSION)
        return _Content.model_validate_json(content).spends
    except (FileNotFoundError, NotADirectoryError):
        return []
    except ValidationError as error:
        raise BadFormat(
            f"the ledger {path} is damaged, so the ε spent is unknown; restore it"
        ) from error


def _add(path: Path, spends: Sequence[Spend]) -> None:
    """An entry for a fit that is there already takes its place."""
    before = {(spend.time, spend.model): spend for spend in read_spends(path)}
    after = before | {(spend.time, spend.model): spend for spend in spends}
    if after != before:
        content = _Content(format_version=FORMAT_VERSION, spends=list(after.values()))
        write_file(path, content.model_dump_json().encode(), 0o600)


@dataclass(frozen=True)
class Ledger:
    """The spends on some images. ε adds up over them, and so does δ. Processes may share a file."""

    path: Path
    """The ledger's file in the state folder."""
    images: Set[str]
    place: str = ""
    budget: float | None = None
    """The most ε in all. None allows one fit."""
    shared: Path | None = None
    """The user's own ledger, which outlives a state folder and holds the spends of all."""
    earlier: Sequence[Spend] = ()
    """The spends on this data that only a ledger of format 1, or only a model, tells of."""
    purpose: Purpose = "fit"

    def spends(self) -> list[Spend]:
        """The spends on these images, or on data in this place, with the oldest first."""
        listed = read_spends(self.path)
        own = [s for s in listed if self._is_on(s) or (self.place and s.place == self.place)]
        users = list(filter(self._is_on, read_spends(self.shared))) if self.shared else []
        found = {(spend.time, spend.model): spend for spend in [*self.earlier, *users, *own]}
        alike = (spend for spend in found.values() if spend.purpose == self.purpose)
        return sorted(alike, key=lambda spend: spend.time)

    def _is_on(self, spend: Spend) -> bool:
        return not self.images.isdisjoint(spend.images)

    def total(self) -> float:
        # Rounded, so that three fits at 0.1 fit a budget of 0.3.
        return round(math.fsum(spend.epsilon for spend in self.spends()), 9)

    def check(self, epsilon: float) -> None:
        """Refuse to spend `epsilon` too, unless the budget allows that."""
        spent = self.total()
        total = round(spent + epsilon, 9)
        others = {spend.place for spend in self.spends()} - {"", self.place}
        where = f", some of which were in {min(others)!r}" if others else ""
        if self.budget is None and spent:
            budget, allowed = f"the budget of one noisy {self.purpose}", "another"
        elif self.budget is not None and total > round(self.budget, 9):
            budget, allowed = f"--epsilon-budget {self.budget:g}", "it"
        else:
            return
        raise BudgetSpent(
            f"a {self.purpose} at ε = {epsilon:g} would pass {budget}, as {spent:g} is spent "
            f"on these images{where}; to allow {allowed}, give --epsilon-budget {total:.9g}"
        )

    def record(self, spend: Spend | None = None) -> None:
        """Bring both files up to date, with a new spend if the budget allows it.

        The entry is on the disk when this returns.
        """
        with ExitStack() as locks:
            locks.enter_context(locked(self.path.with_suffix(".lock")))
            shared = self.shared
            try:
                if shared:
                    locks.enter_context(locked(shared.with_suffix(".lock")))
            except OSError as error:
                shared = None
                log.warning("only %s records the ε spent: %s", self.path, error)
            if spend:
                self.check(spend.epsilon)
            own = {"place": self.place, "images": frozenset(self.images)}
            spends = filter(None, [*self.spends(), spend])
            entries = [each if each.images else each.model_copy(update=own) for each in spends]
            _add(self.path, entries)
            try:
                if shared:
                    _add(shared, entries)
            except OSError as error:
                log.warning("only %s records the ε spent: %s", self.path, error)
