"""Saying less: what a client can do to an answer before it leaves.

A defence covers every field. Evidence holds the probabilities in another form, and confidence
summarises them, so a field that was left alone would give back what the others hide.
"""

import numpy as np
from pydantic import Field

from coinfer.core.answers import Answer
from coinfer.core.arrays import Floats
from coinfer.core.settings import Settings
from coinfer.errors import InvalidInput

# Far enough below a kept label to count against it, but no veto on the other clients' votes.
_HIDDEN_EVIDENCE = -5.0
# A bare label is given to strangers too, so it ranks below an image that another client recognises.
_LABEL_EVIDENCE = -1.0
_ADDED_UP = (
    "a ridge client's answers are added up, so --label-only, --answer-top-k and "
    "--answer-decimals would spoil everyone's; give a number as --epsilon instead"
)
_REFUSALS = {
    "ridge": _ADDED_UP,
    "findings": _ADDED_UP,
    "patches": "a patches client answers with distances, to which --label-only, --answer-top-k and "
    "--answer-decimals do not apply; leave them out",
}


class Defence(Settings):
    """With nothing set, answers leave as the model gave them."""

    answer_decimals: int | None = Field(None, ge=1, le=6)
    """Defence: round every probability in an answer to this many decimals."""
    answer_top_k: int | None = Field(None, ge=1)
    """Defence: answer with this many likeliest labels, and hide the rest."""
    label_only: bool = False
    """Defence: answer with the likeliest label and nothing else."""

    def flags(self) -> str:
        """The options that are in force, as they are typed; empty for none."""
        if self.label_only:
            return "--label-only"
        given = {"--answer-top-k": self.answer_top_k, "--answer-decimals": self.answer_decimals}
        return " ".join(f"{flag} {value}" for flag, value in given.items() if value)

    def refuse_for(self, kind: str | None) -> None:
        """Refuse any defence for a recipe, or a kind of head, whose answers cannot take one."""
        if self.flags() and kind in _REFUSALS:
            raise InvalidInput(_REFUSALS[kind])


def defend(answer: Answer, defence: Defence) -> Answer:
    """A valid answer that says less. Under any defence it no longer says which exit was taken."""
    if defence.label_only:
        return _label_only(answer)
    if defence.answer_top_k:
        answer = _top_k(answer, defence.answer_top_k)
    if defence.answer_decimals:
        answer = _rounded(answer, 10**defence.answer_decimals)
    return answer


def _ranks(values: Floats) -> Floats:
    """[images, labels]; 0 for the largest of a row. Ties go to the earlier label, as in argmax."""
    return np.argsort(np.argsort(-values, axis=1, kind="stable"), axis=1).astype(np.float32)


def _label_only(answer: Answer) -> Answer:
    chosen = (_ranks(answer.probabilities) == 0).astype(np.float32)
    claimed = _LABEL_EVIDENCE + (1 - chosen) * _HIDDEN_EVIDENCE
    evidence = None if answer.evidence is None else claimed
    return Answer(chosen, np.ones(len(chosen), np.float32), evidence)


def _top_k(answer: Answer, k: int) -> Answer:
    kept = _ranks(answer.probabilities) < k
    probabilities = np.where(kept, answer.probabilities, 0)
    probabilities /= probabilities.sum(1, keepdims=True)
    if answer.evidence is None:
        entropy = -(probabilities * np.log(np.where(probabilities > 0, probabilities, 1))).sum(1)
        return Answer(probabilities, np.exp(-entropy).clip(0, 1))
    lowest = np.where(kept, answer.evidence, 0).min(1, keepdims=True)
    evidence = np.where(kept, answer.evidence, np.minimum(lowest, _HIDDEN_EVIDENCE))
    return Answer(probabilities, (np.exp(evidence) * kept).sum(1).clip(0, 1), evidence)


def _rounded(answer: Answer, steps: int) -> Answer:
    scaled = answer.probabilities.astype(np.float64)
    scaled *= steps / scaled.sum(1, keepdims=True)
    whole = np.floor(scaled)
    # The steps that flooring lost go to the largest remainders, so that each row still sums to 1.
    whole += _ranks(scaled - whole) < steps - whole.sum(1, keepdims=True)
    confidence = np.round(answer.confidence * steps) / steps
    evidence = answer.evidence
    if evidence is not None:
        # Rounded as a probability: a rounded logarithm would keep the tiny values that leak most.
        # What rounds to zero stands at the middle of its interval.
        evidence = np.log(np.maximum(np.round(np.exp(evidence) * steps), 0.25) / steps)
    return Answer((whole / steps).astype(np.float32), confidence, evidence)
