"""A rule's calibrations, and their file. `conformal` fits one, and `decider` applies it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from coinfer.core.cases import LAST_BAND, Sizes, sizes_in_words
from coinfer.core.documents import parse_document
from coinfer.core.kinds import SINGLE_LABEL, KindName
from coinfer.core.storage import digest_bytes
from coinfer.decisions.appearance import UsualAppearance
from coinfer.decisions.balancing import Balancing

FORMAT_VERSION = 2
RECEIPT_DIGITS = 24

_Share = Annotated[float, Field(ge=0, le=1)]
_Number = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class Aims(BaseModel):
    """What the operator asks of a calibration."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    error: float = Field(gt=0, lt=1)
    miss: float = Field(0.05, gt=0, lt=1)
    """The share of abnormal images that may go unflagged."""
    per_class: bool = False
    """Too few images of a class are refused."""
    balanced: bool = False
    normal: str = ""


class LabelledImages(BaseModel):
    """The images of a calibration, by the receipts for what an aggregator holds of them."""

    model_config = ConfigDict(frozen=True)

    receipts: tuple[Annotated[str, Field(pattern=f"^[0-9a-f]{{{RECEIPT_DIGITS}}}$")], ...] = Field(
        min_length=1
    )
    truths: tuple[str, ...]
    groups: tuple[_Number, ...]
    cases: tuple[_Number, ...] = ()
    """Equal for the images that get one answer. Empty if each is a case by itself."""
    tiled: tuple[_Number, ...] = ()
    """Where each row is a tile: equal for those of one image."""

    @model_validator(mode="after")
    def _of_the_same_images(self) -> Self:
        columns = self.receipts, self.truths, self.groups, *filter(None, [self.cases, self.tiled])
        if len(set(map(len, columns))) > 1:
            raise ValueError("lengths")
        return self

    @cached_property
    def id(self) -> str:
        return digest_bytes("".join(self.receipts).encode())[:16]


class Calibration(Aims):
    """Of a multi-label task too, where each finding stands for a class, and a candidate is a
    finding that is not absent."""

    kind: KindName = SINGLE_LABEL
    basis: str = Field(max_length=100)
    """The rule that did the work, which `auto` never is."""
    fit: str = ""
    """That rule's digest, if it is a fitted one. It is set when the calibration is installed."""
    clients: dict[str, str]
    """The identity of the cohort that it holds for."""
    revision: int = 3
    """Of the rules. Format 1 has none, and was written under this one."""
    serial: int = 0
    """Set when it is installed, higher than that of any other in the state folder."""
    local: bool = False
    """It was made on features, so the clients that take pixels were not asked."""
    partial: bool = False
    """Only in format 1: most of its images lacked some client's answer, so it holds for nobody."""
    automatic: bool = False
    """A simulated network made it by itself. It never replaces one that the operator made."""
    images: int = Field(ge=1, lt=2**32)
    temperature: float = Field(ge=1e-3, le=1e3)
    balancing: Balancing | None = None
    scalings: dict[str, tuple[Annotated[float, Field(gt=0)], float]] = {}
    """The slope and the bias that calibrate the log-odds of each finding, or of a normal case."""
    cuts: dict[str, _Share] = Field(min_length=1)
    """Each class that the network held is a candidate if its probability reaches this."""
    cut: _Share
    """The same for any other class."""
    levels: dict[str, _Share] = {}
    """The coverage that each cut gives its class, on average."""
    flag_cut: _Share | None = None
    """An image is flagged if the probability that it is not normal reaches this."""
    flag_level: _Share | None = None
    """The share of abnormal images that this flags, on average."""
    threshold: float | None = None
    """In an anomaly task: a higher score is flagged."""
    heat_range: tuple[float, float] = (0, 1)
    """The distances that its heat maps show as 0 and as 1."""
    most_misfit: float | None = None
    """Of a `sure` answer."""
    bars: dict[str, _Share] = {}
    """For some classes: a label is `sure` only if its probability reaches this."""
    never_sure: dict[str, Annotated[str, Field(max_length=200)]] = {}
    """The reason, for each class that it cannot vouch for."""
    least_familiarity: _Share
    appearance: UsualAppearance | None = None
    farthest_appearance: float = 0.0
    cases: dict[Annotated[int, Field(ge=1, le=LAST_BAND)], "Calibration"] = {}
    """By band, for the images of cases of that size. Its own `images` are cases."""
    sizes: Sizes | None = None
    """Of the cases, in one of those."""
    labelled: LabelledImages | None = None
    """With these it can be fitted again, when the members change."""

    @property
    def cases_by_sizes(self) -> dict[str, int]:
        """How many cases each range of sizes, in words, was calibrated on."""
        return {sizes_in_words(own.sizes): own.images for own in self.cases.values() if own.sizes}


class _File(BaseModel):
    format_version: int = FORMAT_VERSION
    rule: str
    calibrations: tuple[Calibration, ...] = Field(max_length=100)


@dataclass(frozen=True, eq=False)
class Calibrations:
    """Those of one rule, the newest first.

    `auto` may have one for each rule that it stands for, and queries with and without pixels may
    go to different clients.
    """

    rule: str
    every: tuple[Calibration, ...] = ()

    def replaced_by(self, newer: "Calibrations") -> "Calibrations":
        kept = (
            old
            for old in self.every
            if not any(
                (new.labelled or (new.basis == old.basis and not (old.fit and old.labelled)))
                and new.local == old.local
                and old.automatic >= new.automatic
                for new in newer.every
            )
        )
        return Calibrations(self.rule, (*newer.every, *kept))

    def to_bytes(self) -> bytes:
        return _File(rule=self.rule, calibrations=self.every).model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the calibration") -> "Calibrations":
        fix = "run `coinfer calibrate --remove`, and calibrate again"
        file = parse_document(_File, content, what, FORMAT_VERSION, fix)
        return cls(file.rule, file.calibrations)
