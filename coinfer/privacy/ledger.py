"""What a site has spent of its privacy: one entry for each noisy fit, in a file of its own."""

import logging
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from coinfer.core.spec import Guarantee, Unit
from coinfer.core.storage import check_version, locked, write_file
from coinfer.errors import BadFormat, InvalidInput

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class BudgetSpent(InvalidInput):
    """Another fit would pass `--epsilon-budget`."""


class Spend(BaseModel):
    epsilon: float = Field(gt=0, allow_inf_nan=False)
    delta: float = Field(gt=0, lt=1)
    unit: Unit
    model: str
    """The name of the folder that the fit was for. A kill may have come before it was written."""
    time: datetime


class _Versioned(BaseModel):
    format_version: int


class _Content(_Versioned):
    spends: list[Spend]


@dataclass(frozen=True)
class Ledger:
    """ε adds up over fits, and so does δ. Processes may share one."""

    path: Path
    budget: float | None = None

    def spends(self) -> list[Spend]:
        """Oldest first. A damaged ledger is an error, as reading it as empty would lose spends."""
        try:
            content = self.path.read_bytes()
            version = _Versioned.model_validate_json(content).format_version
            check_version(f"the ledger {self.path}", version, FORMAT_VERSION)
            return _Content.model_validate_json(content).spends
        except FileNotFoundError:
            return []
        except ValidationError as error:
            raise BadFormat(
                f"the ledger {self.path} is damaged, so the ε spent is unknown; restore it"
            ) from error

    def check(self, epsilon: float) -> float:
        """The total after spending `epsilon` too, if the budget allows that."""
        spent = math.fsum(spend.epsilon for spend in self.spends())
        # Rounded, so that three fits at 0.1 fit a budget of 0.3.
        total = round(spent + epsilon, 9)
        if self.budget is not None and total > round(self.budget, 9):
            raise BudgetSpent(
                f"a fit at ε = {epsilon:g} would pass --epsilon-budget {self.budget:g}, as "
                f"{self.path} records {spent:g} spent; lower --epsilon, or raise the budget"
            )
        return max(total, epsilon)

    def spend(self, epsilon: float, delta: float, unit: Unit, model: str) -> Guarantee:
        """Call this before any of the fit is written. The entry is on the disk when it returns."""
        spend = Spend(epsilon=epsilon, delta=delta, unit=unit, model=model, time=datetime.now(UTC))
        with locked(self.path.with_suffix(".lock")):
            total = self.check(epsilon)
            content = _Content(format_version=FORMAT_VERSION, spends=[*self.spends(), spend])
            write_file(self.path, content.model_dump_json(indent=1).encode())
        if len(content.spends) > 1 and self.budget is None:
            log.warning("its fits have spent ε = %g in all; --epsilon-budget sets a limit", total)
        return Guarantee(epsilon, delta, unit, total)
