"""An audit and its report, as the auditor stores them and the gateway and the SDK give them."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from coinfer.core.task_names import DEFAULT_TASK

FORMAT_VERSION = 2
MAX_REFERENCES = 16

Verdict = Literal["leaks", "no leak found", "too little data"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class AttackResult(_Record):
    auc: float
    """The chance that a member scores above a non-member; 0.5 is guessing."""
    auc_interval: tuple[float, float]
    """95%, for this attack alone."""
    advantage: float
    """The largest |TPR − FPR|."""
    noise_floor: float
    """Pure noise stays below this advantage 19 times in 20."""
    tpr_at_fpr: dict[str, float]
    """Only the false-positive rates that the sample is large enough to show."""
    epsilon: float
    """A lower bound on the ε of differential privacy, corrected for every attack tried."""
    significant: bool
    """Beyond chance, corrected for every attack tried."""
    roc: list[tuple[float, float]]
    """(FPR, TPR), thinned."""


class ClassResult(_Record):
    label: str
    members: int
    auc: float
    auc_interval: tuple[float, float]


class Findings(_Record):
    """What all attacks found in one kind of answer."""

    members: int
    non_members: int
    verdict: Verdict
    strongest: str | None = None
    """The attack that is furthest from guessing."""
    attacks: dict[str, AttackResult] = {}
    classes: list[ClassResult] = []
    """The classes that the strongest attack exposes most."""

    @property
    def auc(self) -> float | None:
        return self.attacks[self.strongest].auc if self.strongest else None

    @property
    def epsilon(self) -> float:
        return max((result.epsilon for result in self.attacks.values()), default=0.0)


class ClassExposure(_Record):
    """How well answers tell the classes that a client holds from those that it lacks."""

    held: int
    lacking: int
    auc: float
    auc_interval: tuple[float, float]


class Report(Findings):
    client: str | None
    """None for the network's combined answer about the images of every consenting client."""
    models: dict[str, str]
    """The model id of each client whose images were judged."""
    recipe: str = ""
    level: float
    """The most that the chance of a false `leaks` can be."""
    references: int = 0
    folds: int = 0
    """Above 0, the figures are those of this many refits of its recipe, not of the served model."""
    self_reported: bool = False
    """The site ran the audit at home. Nobody else has checked its figures."""
    summary: str
    network: Findings | None = None
    """The same images, judged by the network's combined answer."""
    class_exposure: ClassExposure | None = None
    advice: list[str] = []
    notes: list[str] = []
    """What could not be measured, and why."""


class Conditions(_Record):
    """All that decided the network's answers while an audit ran."""

    clients: dict[str, str]
    """A digest of each ready client's model, defence and classes."""
    rule: str
    """The default rule, with its revision, its fit and its calibration."""


class Audit(_Record):
    format_version: int = FORMAT_VERSION
    id: str
    task: str = DEFAULT_TASK
    client: str | None
    references: int = 0
    self_reported: bool = False
    """The site runs the audit at home, and the result is its own word."""
    created: datetime
    finished: datetime | None = None
    state: Literal["queued", "running", "done", "failed"] = "queued"
    progress: float = 0.0
    stage: str = ""
    error: str | None = None
    """Why it failed. A failed audit has no verdict."""
    verdict: Verdict | None = None
    auc: float | None = None
    """Of the strongest attack."""
    models: dict[str, str] = {}
    """Those of the report, so that a list shows which model a verdict is about."""
    conditions: Conditions | None = None
    stale: str = ""
    """What has changed since, if the verdict no longer describes the answers that are given."""
    network_stale: str = ""
    """The same for the report's findings on the combined answer, which any client can change."""
    report: Report | None = None
    """Once it is done. Lists leave it out."""

    @classmethod
    def new(cls, client: str | None, references: int = 0, task: str = DEFAULT_TASK) -> "Audit":
        now = datetime.now(UTC)
        # Ids sort by time, and so do the files.
        name = f"{now:%Y%m%d-%H%M%S-%f}"
        return cls(id=name, task=task, client=client, references=references, created=now)

    @property
    def ended(self) -> bool:
        return self.state in ("done", "failed")

    def done(self, report: Report) -> "Audit":
        result = {"report": report, "verdict": report.verdict, "auc": report.auc, "progress": 1.0}
        ending = {"state": "done", "finished": datetime.now(UTC), "models": report.models}
        return self.model_copy(update={**ending, **result})

    def failed(self, error: str) -> "Audit":
        result = {"state": "failed", "finished": datetime.now(UTC), "error": error}
        return self.model_copy(update=result)
