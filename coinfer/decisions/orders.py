"""What an aggregator asks of a site for a snapshot, and what the site gives back."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from coinfer.core.arrays import Floats
from coinfer.core.results import Result
from coinfer.decisions.calibration import Calibration
from coinfer.decisions.cases import decider_of
from coinfer.decisions.deciding import Deciding
from coinfer.strategies.findings.pooled_head import PooledFindings
from coinfer.strategies.ridge.pooled_head import PooledClasses

Audience = Literal["members", "users"]
Step = Literal["cuts", "bars", "report", "comparison"]
"""The first two set a calibration."""
AnyHead = PooledClasses | PooledFindings
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]


def is_shared(share_with: str, audience: Audience) -> bool:
    return share_with in (audience, "users")


class Standalone(BaseModel):
    """All that a snapshot of ridge sites needs to answer by itself, but for its encoder."""

    model_config = ConfigDict(frozen=True)

    head: AnyHead
    normal: str
    calibration: Calibration | None

    @cached_property
    def decider(self) -> Deciding | None:
        calibration = self.calibration
        return decider_of(calibration, self.head.cohort, self.normal) if calibration else None

    def uncalibrated(self, features: Floats) -> Result:
        result = self.head.result(features)
        if self.normal:
            result = replace(result, normal=self.head.cohort.label_space.spelt([self.normal])[0])
        return result

    def result(self, features: Floats, size: int = 1) -> Result:
        """About images that are parts of cases of this size."""
        result = self.uncalibrated(features)
        return self.decider.in_case(result, size) if self.decider else result


class PartOrder(BaseModel):
    """Asks for a model's part of a pooled head. The reply is a `Matrix`."""

    model_id: str
    audience: Audience


class Subject(BaseModel):
    """A snapshot, as one of its sites is sent it."""

    snapshot: str = Field(max_length=63)
    answers: Standalone
    folds: tuple[Calibration, ...] = ()
    """If the sites' counts calibrate it: for each fold, the calibration from the others."""
    model_id: str
    """Of the site's own model in it."""
    columns: tuple[int, ...]
    """For each of that model's labels, its position among the head's, or -1."""

    @property
    def labelled(self) -> int:
        """How many of the head's labels the site has."""
        return len(set(self.columns) - {-1})


class CountOrder(BaseModel):
    """Asks for counts on the held-out images. The reply is `Counts`."""

    step: Step
    validation: _Digest
    """Equal for the steps that share one spend of ε."""
    key: _Digest
    """Equal for orders that would get the same counts."""
    subject: Subject
    rival: Subject | None = None
    """In a comparison. Otherwise the rival is the site's own model."""

    @model_validator(mode="after")
    def _only_a_comparison_has_a_rival(self) -> Self:
        """Steps that share a spend must be about the same models, which decide its ε."""
        if (self.step == "comparison") != (self.rival is not None):
            raise ValueError("rival")
        return self
