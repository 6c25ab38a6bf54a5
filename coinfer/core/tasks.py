"""A task as an aggregator describes it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from coinfer.core.decisions import NOTHING_MISSING, CalibrationStatus, Missing
from coinfer.core.labels import LabelSpace
from coinfer.core.spec import ClientStatus, EncoderSpec, ModelSpec
from coinfer.core.task_names import DEFAULT_TASK, LIVE
from coinfer.errors import unknown_name


@dataclass(frozen=True)
class Artifact:
    """Something that an aggregator holds for a task."""

    kind: str
    name: str = ""
    """Which one of its kind: an encoder's file, or the rule that a calibration is for."""
    digest: str = ""
    """The SHA-256 of its content, or of the manifest that lists it. Empty once it is removed."""
    time: int = 0
    """When it was installed or removed, in nanoseconds. Among replicas the latest holds."""
    on_request: bool = False
    """Only a replica that lists it, with or without its content, wants it."""


@dataclass(frozen=True)
class RuleStatus:
    name: str
    available: bool = True
    reason: str = ""
    """Why it cannot be used now."""
    calibration: CalibrationStatus = field(default_factory=CalibrationStatus)
    fit: str = ""
    """The digest of the fitted rule that does its work now; empty if that rule is stateless."""


@dataclass(frozen=True)
class SnapshotStatus:
    name: str
    digest: str
    created: str
    """In ISO 8601."""
    members: dict[str, str]
    """The id of each site's model."""
    taken: dict[str, str]
    """The digest of each fitted rule and calibration that it took from its task, by name."""
    time: int = 0
    """When this aggregator's copy was last written, in nanoseconds."""
    is_sealed: bool = False
    """It has been promoted or exported, and so never changes."""
    is_validated: bool = False
    """Its calibration is from its sites' counts."""
    reported: str = ""
    """When its last validation ended, if it has had one."""


@dataclass(frozen=True)
class Pin:
    """A model that snapshots hold, which its site is asked to go on serving."""

    model_id: str
    snapshots: tuple[str, ...]
    lacks_contribution: bool = False
    """The site serves it, and this aggregator has yet to be given its contribution."""


def rule_digests(installed: Iterable[Artifact]) -> dict[str, str]:
    """Of the fitted rules and the calibrations among a task's artifacts."""
    own = (each for each in installed if each.digest and each.kind in ("rule", "calibration"))
    return {f"{each.kind} {each.name}": each.digest for each in own}


@dataclass(frozen=True, kw_only=True)
class TaskStatus:
    name: str = DEFAULT_TASK
    was_default: bool = False
    """It has taken the place of the task `default`, so what was that one's is its own."""
    kind: str = "single-label"
    normal: str = ""
    """The class that needs no attention, if one is named."""
    clients: tuple[ClientStatus, ...] = ()
    rules: tuple[RuleStatus, ...] = ()
    default_rule: str = ""
    quorum: int = 1
    deadline: float = 10.0
    encoder: EncoderSpec | None = None
    class_list: str = ""
    """The digest of the operator's list of classes, if there is one."""
    installed: tuple[Artifact, ...] = ()
    """The fitted rule and the calibrations, removed ones too."""
    missing: Missing = NOTHING_MISSING
    revision: int = 0
    """Of the rules' code. It rises when the same answers would give another result."""
    snapshot: SnapshotStatus | None = None
    """Set if this is a snapshot of a task."""
    promoted: str = LIVE
    """The snapshot that answers the queries which name none."""
    promoted_at: int = 0
    """In nanoseconds. Among replicas the latest holds."""

    @property
    def task(self) -> str:
        """Its name, or for a snapshot its task's."""
        return self.name.partition("@")[0]

    @cached_property
    def models(self) -> dict[str, ModelSpec]:
        """The models of the ready clients, by name."""
        return {c.name: c.model for c in self.clients if c.state == "ready" and c.model}

    @cached_property
    def input_size(self) -> int:
        return max((model.input_size for model in self.models.values()), default=32)

    @cached_property
    def feature_clients(self) -> int:
        """How many ready clients are sent features, and no pixels."""
        return sum(model.takes_features(self.encoder) for model in self.models.values())

    @cached_property
    def classes(self) -> int:
        """An upper bound on the number of classes, as two spellings of one count twice."""
        return len(set().union(*(model.labels for model in self.models.values())))

    @cached_property
    def scores(self) -> int:
        """The classes of all ready clients, added up."""
        return sum(len(model.labels) for model in self.models.values())

    @cached_property
    def label_space(self) -> LabelSpace:
        """All members' classes, each spelt as in a prediction: by its first ready client."""
        models = [*self.models.values(), *(c.model for c in self.clients if c.model)]
        return LabelSpace(label for model in models for label in model.labels)

    def rule(self, name: str = "") -> RuleStatus:
        """The rule of this name, or the default one."""
        for rule in self.rules:
            if rule.name == (name or self.default_rule):
                return rule
        raise unknown_name("rule", name, (rule.name for rule in self.rules))
