"""A task frozen under a digest, and the files that keep it and say which one is promoted."""

from datetime import datetime
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from coinfer.core.class_list import ClassList
from coinfer.core.documents import parse_document
from coinfer.core.spec import ClientStatus, EncoderSpec
from coinfer.core.storage import digest_bytes
from coinfer.core.tasks import SnapshotStatus
from coinfer.decisions.calibration import Calibration, Calibrations
from coinfer.strategies.relabelling import Relabelling
from coinfer.strategies.ridge.subspace import Subspace

FORMAT_VERSION = 1


class Frozen(BaseModel):
    """All that decides a snapshot's answers."""

    model_config = ConfigDict(
        frozen=True, ser_json_inf_nan="strings", ser_json_bytes="base64", val_json_bytes="base64"
    )

    name: str
    created: datetime
    kind: str
    normal: str
    encoder: EncoderSpec | None
    classes: str
    """The class list as it travels, if there is one."""
    members: tuple[ClientStatus, ...]
    rule: str
    fitted: bytes
    """The file of the fitted rule, if there is one."""
    calibrations: dict[str, str]
    """The file of each rule's."""
    taken: dict[str, str]
    """The digests of those files in its task, when it was made."""
    subspace: Subspace | None = None
    """Once it is validated, this tells unfamiliar images."""

    @cached_property
    def class_list(self) -> ClassList | None:
        return ClassList.from_content(self.classes.encode()) if self.classes else None

    def classes_of(self, member: ClientStatus) -> list[str]:
        """Those that it has images of, as the task names them."""
        assert member.model
        model = (
            Relabelling(member.model, self.class_list).model if self.class_list else member.model
        )
        return [name for name, count in zip(model.labels, model.counts, strict=True) if count]

    @cached_property
    def calibrations_by_rule(self) -> dict[str, Calibrations]:
        pairs = self.calibrations.items()
        return {rule: Calibrations.from_bytes(text.encode()) for rule, text in pairs}

    @property
    def every_calibration(self) -> list[Calibration]:
        return [each for own in self.calibrations_by_rule.values() for each in own.every]


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    digest: str
    """The SHA-256 of `content`."""
    content: str
    """`Frozen` as JSON. It stays text, so that no later release changes its digest."""
    is_sealed: bool = False
    report: dict[str, Any] | None = None
    """Of its last validation."""
    folds: str = ""
    """Once it is validated: a file of calibrations that each lack one fold, to measure it by."""

    @classmethod
    def of(cls, frozen: Frozen) -> Self:
        content = frozen.model_dump_json()
        return cls(digest=digest_bytes(content.encode()), content=content)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if digest_bytes(self.content.encode()) != self.digest or not self.frozen.members:
            raise ValueError("its content does not match its digest")
        return self

    @cached_property
    def frozen(self) -> Frozen:
        return Frozen.model_validate_json(self.content)

    @property
    def status(self) -> SnapshotStatus:
        frozen = self.frozen
        return SnapshotStatus(
            name=frozen.name,
            digest=self.digest,
            created=frozen.created.isoformat(timespec="microseconds"),
            members={each.name: each.model.model_id for each in frozen.members if each.model},
            taken=frozen.taken,
            is_sealed=self.is_sealed,
            is_validated=frozen.subspace is not None,
            reported=self.report["time"] if self.report else "",
        )

    def outranks(self, later: "Snapshot") -> bool:
        """Whether `later` is a change by a replica that had not heard of this one's seal."""
        return self.frozen.created == later.frozen.created and self.is_sealed > later.is_sealed

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    @classmethod
    def from_bytes(cls, content: bytes, what: str = "the snapshot") -> "Snapshot":
        fix = "restore it, or run `coinfer snapshot remove`"
        return parse_document(cls, content, what, FORMAT_VERSION, fix)


class Promotion(BaseModel):
    format_version: int = FORMAT_VERSION
    snapshot: str

    @classmethod
    def from_bytes(cls, content: bytes, what: str) -> "Promotion":
        return parse_document(cls, content, what, FORMAT_VERSION, "run `coinfer snapshot promote`")
