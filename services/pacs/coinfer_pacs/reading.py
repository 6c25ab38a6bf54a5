"""What a report may say of an answer. Nothing reads as negative unless it can be vouched for."""

from dataclasses import dataclass, field

from coinfer.errors import DeadlineExceeded, Overloaded, Unavailable
from coinfer.sdk.results import Prediction
from coinfer_pacs.asking import Answer
from coinfer_pacs.privacy import describe

OUTAGES = (Unavailable, Overloaded, DeadlineExceeded)
NOTHING_RULED_OUT = "Nothing is ruled out."
_UNKNOWN = "an image is like nothing that the network knows (decision: unknown)"
_CALIBRATION = {"none": "the task is not calibrated", "stale": "the calibration is stale"}


@dataclass(frozen=True)
class Line:
    """A finding, or the class of a task that gives one."""

    name: str
    decision: str
    probability: float | None = None
    image: int | None = None
    frame: int | None = None


@dataclass(frozen=True)
class Reading:
    conclusion: str
    lines: list[Line] = field(default_factory=list)
    flagged: bool | None = None
    """Whether a person should look, where the task has a flag or there is no answer."""


def read(answer: Answer, lacking: int) -> Reading:
    """`lacking` counts the study's images that are not at hand, and may have been this task's."""
    if not (prediction := answer.prediction):
        return Reading(f"NOT ASSESSED: {_failure(answer)}. {NOTHING_RULED_OUT}", flagged=True)
    doubts = [_UNKNOWN] if prediction.decision == "unknown" else []
    if prediction.calibration != "current":
        doubts.append(_CALIBRATION.get(prediction.calibration, _CALIBRATION["stale"]))
    if answer.unreadable:
        doubts.append(f"{len(answer.unreadable)} of the images could not be read")
    if lacking:
        doubts.append(f"the assessment lacks {lacking} of the study's images")
    describer = _class if prediction.findings is None else _findings
    parts, lines = describer(prediction, bool(doubts))
    flagged = None if prediction.flagged is None else prediction.flagged or bool(doubts)
    if doubts:
        parts.insert(0, f"INCONCLUSIVE: {'; '.join(doubts)}. {NOTHING_RULED_OUT}")
    if prediction.missing_classes:
        parts.append(f"Not assessed: {', '.join(prediction.missing_classes)}.")
        flagged = flagged if prediction.findings is None else True
    if flagged is not None:
        parts.append("Flagged: a person should look." if flagged else "Not flagged.")
    return Reading(" ".join(parts), lines, flagged)


def _failure(answer: Answer) -> str:
    if not answer.error:
        return "the images could not be read"
    cause = "is unavailable" if isinstance(answer.error, OUTAGES) else "cannot answer"
    return f"the network {cause}, and will be asked again ({describe(answer.error)})"


def _findings(prediction: Prediction, in_doubt: bool) -> tuple[list[str], list[Line]]:
    lines = [
        Line(
            name,
            "unsure" if in_doubt and finding.decision == "absent" else finding.decision,
            finding.probability,
            finding.image,
            finding.frame,
        )
        for name, finding in (prediction.findings or {}).items()
        if name not in prediction.missing_classes
    ]
    lines.sort(key=lambda line: -(line.probability or 0))
    parts = [
        f"{decision.capitalize()}: {', '.join(names)}."
        for decision in ("present", "unsure", "absent")
        if (names := [line.name for line in lines if line.decision == decision])
    ]
    return parts, lines + [Line(name, "not assessed") for name in prediction.missing_classes]


def _class(prediction: Prediction, in_doubt: bool) -> tuple[list[str], list[Line]]:
    label, decision, place = prediction.label, prediction.decision, prediction.image
    if decision == "unknown":
        return [], [Line("none that the network knows", decision, None, place, prediction.frame)]
    decision = "unsure" if in_doubt and decision == "sure" else decision
    parts = [f"Likeliest class: {label} ({decision})."]
    if others := [name for name in prediction.candidates if name != label]:
        parts.append(f"It may also be: {', '.join(others)}.")
    return parts, [Line(label, decision, prediction.probability, place, prediction.frame)]
