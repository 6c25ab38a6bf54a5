"""What the SDK returns."""

from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, Self


@dataclass(frozen=True)
class _Result:
    __pydantic_config__: ClassVar = {"use_attribute_docstrings": True}
    """For the gateway, whose reference shows some of these as its schemas."""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        """Fields that this class lacks are left out."""
        return cls(**{f.name: content[f.name] for f in fields(cls) if f.name in content})


@dataclass(frozen=True)
class Vote(_Result):
    """One client's own answer."""

    name: str
    label: str | None
    """None in an anomaly task, like the confidence, as a site there gives no verdict of its own."""
    confidence: float | None
    weight: float
    """The client's share in the result."""


@dataclass(frozen=True)
class Finding(_Result):
    """The answer about one finding, in a multi-label task."""

    probability: float
    decision: Literal["present", "absent", "unsure"]
    image: int | None = None
    """For a case: the position of the image that shows it most."""
    frame: int | None = None
    """The frame that does, from 0, where that file has several."""


@dataclass(frozen=True)
class Prediction(_Result):
    """The network's answer for one image, or for one case."""

    label: str
    probability: float
    probabilities: dict[str, float]
    """The label first, and then the most likely."""
    familiarity: float
    """From 0 to 1. A low score means that no client knows anything like this image."""
    rule: str
    asked: int
    answered: int
    """How many of the clients that were asked gave a valid answer in time."""
    votes: list[Vote]
    """Empty without `explain`."""
    file: str | None = field(default=None, compare=False)
    """The image's path, if it was given as one or lay in a folder."""
    candidates: list[str] = field(default_factory=list)
    """The classes that it may be, the label first. Before a calibration, the label alone."""
    decision: str = "uncalibrated"
    """`unknown` for an image like nothing that the network knows; else `sure` for one candidate
    that a current calibration vouches for, and otherwise `unsure`."""
    calibration: str = "none"
    """`current`; or `stale`, if the network answered otherwise than when it was calibrated."""
    cohort_id: str = ""
    """Stands for the clients that answered, with their models."""
    request_id: str = field(default="", compare=False)
    """Finds its request in the logs of the gateway, the aggregator and the clients."""
    missing_clients: list[str] = field(default_factory=list)
    """Those that were there at the last calibration and did not answer."""
    missing_classes: list[str] = field(default_factory=list)
    """The classes that none of the rest holds. Their images get wrong labels."""
    task: str = ""
    snapshot: str = field(default="live", kw_only=True)
    """The one that answered, or `live`."""
    flagged: bool | None = None
    """Whether a person should look. None unless the task has a normal class and a calibration,
    or is multi-label."""
    findings: dict[str, Finding] | None = None
    """In a multi-label task. The label is then the leading one, or `no finding`."""
    anomaly: float | None = None
    """In an anomaly task: higher for stranger."""
    heatmap: list[list[float]] | None = field(default=None, repr=False)
    """With `heatmap`: rows of numbers from 0 to 1 that cover the whole upright image."""
    case: Any = None
    """For a case: the caller's id."""
    image: int | None = None
    """For a case: the position among its images of the one that drove the answer."""
    frame: int | None = None
    """The frame that drove it, from 0, where that file has several."""

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {"votes": list(map(Vote.from_json, content.get("votes", ())))}
        if findings := content.get("findings"):
            nested["findings"] = {name: Finding.from_json(each) for name, each in findings.items()}
        return super().from_json(content | nested)


@dataclass(frozen=True)
class Client(_Result):
    """A member of a task."""

    name: str
    state: str
    """training, screening, ready, leaving or suspended."""
    progress: float
    recipe: str
    labels: list[str]
    counts: list[int]
    """Training images of each label."""
    network: str
    input_size: int
    model_id: str
    held_out_accuracy: float | None
    warnings: list[str]
    reason: str = ""
    """Why it is suspended."""
    score: str | None = None
    """The richest kind of score in its answers, such as `evidence`."""
    scale: dict[str, Any] | None = None
    """The `name` of the scale that its scores are on, and the `weight` of a training image."""
    input: str | None = None
    """What it is sent of an image: `features`, or `pixels`."""
    epsilon: float | str | None = None
    """Its ε. `"inf"` if it hands over an exact contribution, and None for others with no noise."""
    delta: float | None = None
    epsilon_unit: str | None = None
    """`image` or `group`."""
    epsilon_spent: float | str | None = None
    """The ε of all its fits so far. `"inf"` if one of them was exact."""
    defence: str = ""
    """The options by which it says less than its model does, such as `--label-only`."""
    merging: str = ""
    """A digest of how the class list merges or drops its classes, if it does."""
    strategy: str = ""
    """The way in which it answers together with others."""
    noise: float = 0.0
    """The deviation of the noise on an entry of what it hands to the aggregators."""
    width: int = 0
    """Of the features that it takes, if any."""
    share_with: str = "nobody"
    """Who may get a pooled head that it is a part of: `nobody`, `members` or `users`."""
    images: int = 0
    """All its training images."""


@dataclass(frozen=True)
class Task(_Result):
    """A question that the network answers."""

    name: str
    kind: str
    normal: str | None
    """The class that needs no attention."""
    clients: int
    """How many are ready."""
    snapshot: str = "live"
    """The promoted one."""


@dataclass(frozen=True)
class Account(_Result):
    """Who the gateway takes the caller for."""

    name: str
    role: str
    allowed: list[str]
    """Those of votes, audits and rules that both the role and the gateway allow."""
    quota: int | None
    """Images an hour."""
    quota_left: int | None
    """At this gateway, now."""
    tasks: list[str] | None = None
    """The only tasks that it may use. None allows all."""


@dataclass(frozen=True)
class Rule(_Result):
    """A way to combine answers."""

    name: str
    available: bool
    reason: str
    """Why it cannot be used now."""
    default: bool
