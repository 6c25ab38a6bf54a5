"""The shapes of requests and replies, as OpenAPI shows them."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from coinfer.core.decisions import CalibrationState
from coinfer.sdk.results import Client, Finding, Task, Vote


class _Schema(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True, extra="forbid")


class Error(_Schema):
    error: str
    """The cause and the fix."""


class _WithMissing(_Schema):
    missing_clients: list[str]
    """Those that were there at the last calibration and do not answer."""
    missing_classes: list[str]
    """The classes of that time that none of the rest holds. Their images get wrong labels."""


class Prediction(_Schema):
    label: str
    probability: float
    probabilities: dict[str, float]
    """The label first, and then the most likely."""
    familiarity: float
    """From 0 to 1. A low score means that no client knows anything like this image."""
    candidates: list[str]
    """The classes that it may be, the label first. Before a calibration, the label alone."""
    decision: Literal["sure", "unsure", "unknown", "uncalibrated"]
    """`unknown` for an image like nothing that the network knows; else `sure` for one candidate,
    if the calibration is current and can vouch for that class."""
    flagged: bool | None = None
    """Where the task has a normal class and a calibration: a person should look. The label is then
    the likeliest other class, unless the calibration is stale or has no cut for the flag."""
    findings: dict[str, Finding] | None = None
    """In a multi-label task. The label is then the leading finding or `no finding`, the
    candidates are the findings that are not absent, and `flagged` says that there is one."""
    anomaly: float | None = None
    """In an anomaly task: higher for stranger."""
    heatmap: list[list[float]] | None = None
    """With `heatmap=true`: rows of numbers from 0 to 1 that cover the whole upright image."""
    votes: list[Vote] | None = None
    case: str | None = None
    """The caller's id for its case."""
    image: int | None = None
    """For a case: the position in the request of the image that drove its answer."""
    frame: int | None = None
    """The frame that drove it, from 0, where that file has several."""


class Predictions(_WithMissing):
    predictions: list[Prediction]
    cases: dict[str, Prediction] | None = None
    """By the ids in the request's `cases`."""
    normal: str | None = None
    """With `cases`: the label that needs no attention, if the task has one."""
    task: str
    snapshot: str
    """The one that answered, or `live`."""
    rule: str
    """The rule that was used."""
    asked: int
    answered: int
    calibration: CalibrationState
    """`stale` if the network answered otherwise than when it was calibrated. None is then sure."""
    cohort_id: str
    """Stands for the clients that answered, with their models."""


class RuleLabels(_Schema):
    rule: str
    labels: list[str]


@dataclass(frozen=True, kw_only=True)
class ClientAnswer(Client):
    probabilities: list[list[float]]
    confidence: list[float]
    evidence: list[list[float]] | None
    scores: list[list[float]] | None
    """Of a client whose `score` is `partial`. They are what the rule `sum` adds up."""


class Details(_Schema):
    kind: str
    classes: list[str]
    probabilities: list[list[float]]
    familiarity: list[float]
    candidates: list[list[str]]
    decisions: list[str]
    calibration: CalibrationState
    flagged: list[bool] | None
    findings: list[list[int]] | None
    """With a multi-label calibration: 0 for absent, 1 for unsure and 2 for present."""
    anomaly: list[float] | None
    heat: list[list[float]] | None
    """In an anomaly task: of each patch of the image's strangest tile."""
    normal: str
    appearance: list[list[float]] | None
    """With `calibrated=false`: statistics of the pixels that clients were sent."""
    misfit: list[float] | None
    """With `calibrated=false`: how far the rule's raw scores are from those of a clear case."""
    receipts: list[str] | None
    """With `keep`: by these a calibration claims what is held, 24 digits for each tile."""


class Comparison(_WithMissing):
    task: str
    snapshot: str
    rules: dict[str, RuleLabels | Error]
    asked: int
    answered: int
    cohort_id: str
    answers: list[ClientAnswer] | None = None
    details: Details | None = None


class Clients(_WithMissing):
    task: str
    clients: list[Client]
    quorum: int


class Snapshot(_WithMissing):
    task: str
    name: str
    digest: str
    created: str
    promoted: bool
    sealed: bool
    """It has been promoted or exported, and so never changes."""
    validated: bool
    """Its calibration is from its sites' counts."""
    reported: str | None
    """When its last validation ended."""
    sites: dict[str, str]
    """The id of each one's model."""
    rule: str
    normal: str | None
    encoder: str | None
    """Its digest."""
    calibration: CalibrationState
    differences: list[str]
    """From the live network, in words."""


class Snapshots(_Schema):
    task: str
    promoted: str
    """A snapshot's name, or `live`."""
    snapshots: list[Snapshot]


class Validation(_Schema):
    progress: float
    stage: str
    report: dict[str, Any] | None
    """Once it is done."""


class Encoder(_Schema):
    digest: str
    name: str
    input_size: int
    width: int
    """Features of one image."""
    clients: int
    """The ready clients that take its features."""
    snapshot: str
    """Whose encoder it is. Name that with the features, as another may be promoted meanwhile."""


class Rule(_Schema):
    name: str
    available: bool
    reason: str
    """Why it cannot be used now."""
    fit: str
    """The digest of the fitted rule that does its work now, if one does."""


class Rules(_Schema):
    rules: list[Rule]
    default: str
    revision: int
    """It rises with a release in which the same answers give another result."""


class Calibration(_WithMissing):
    rule: str
    state: CalibrationState
    reason: str
    """Why it is stale, or cannot be read."""
    error: float
    """The share of candidate sets that may miss the true class."""
    images: int
    per_class: bool
    """Every class had enough images for the error."""
    temperature: float
    """The logarithms of the rule's probabilities are divided by this."""
    never_sure: dict[str, str]
    """The reason, for each class that is never `sure`."""
    levels: dict[str, float]
    """The share of each class's images whose candidates hold it, on average."""
    miss: float
    """The share of abnormal images that may go unflagged."""
    flag_level: float
    """The share that the flag finds, on average. 0 if it has no cut, and so clears nothing."""
    balanced: bool
    threshold: float | None
    """In an anomaly task: a higher score is flagged."""
    cases: dict[str, int]
    """For each range of sizes that has a calibration of its own, the cases that this is from."""
    kept: dict[str, str]
    """By the id of each set of images: `answers`, and `features` or `pixels` if those are kept."""


class NetworkClass(_Schema):
    name: str
    clients: int
    """The ready clients that have training images of it."""
    images: int
    aliases: list[str]


class Classes(_Schema):
    classes: list[NetworkClass]
    fixed: bool
    """The operator has given a class list."""


class Tasks(_Schema):
    tasks: list[Task]


ERRORS: dict[int | str, dict[str, Any]] = {
    status: {"model": Error} for status in (400, 401, 403, 404, 413, 415, 422, 429, 503, 504)
}

BINARY = {"type": "string", "format": "binary"}
IMAGES_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "properties": {"image": BINARY}}},
            "application/octet-stream": {"schema": BINARY},
            "application/json": {
                "schema": {
                    "type": "object",
                    "required": ["images"],
                    "properties": {
                        "images": {"type": "array", "items": {"type": "string", "format": "byte"}},
                        "cases": {"type": "array", "items": {"type": "string"}},
                        "case_sizes": {"type": "array", "items": {"type": "integer", "minimum": 1}},
                        "task": {"type": "string"},
                        "rule": {"type": "string"},
                        "top_k": {"type": "integer", "minimum": 1},
                    },
                }
            },
        },
    }
}
