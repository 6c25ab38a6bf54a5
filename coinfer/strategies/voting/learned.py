"""The paper's trained rule, an MLP on all clients' probabilities side by side, and its file.

`fitting` makes one. This module only runs it, so the aggregator needs no scikit-learn.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, NonNegativeInt
from safetensors import SafetensorError

from coinfer.core.answers import Answer, fault
from coinfer.core.arrays import Floats, Integers
from coinfer.core.spec import ClientStatus, ModelSpec, Scale, undeclared_scale
from coinfer.core.storage import check_version
from coinfer.errors import BadFormat
from coinfer.strategies.cohort import Cohort, Votes
from coinfer.strategies.rule import REVISION, Rule, Scored

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Examples:
    """Labelled answers. They are all that a refit needs; the images are not kept."""

    votes: Votes
    truths: tuple[str, ...]
    """Each image's label."""

    def known(self) -> tuple[Votes, Integers]:
        """Votes and targets, [images], for the images whose label the network knows."""
        targets = self.votes.cohort.label_space.positions(self.truths)
        known = np.flatnonzero(targets >= 0)
        return self.votes.of_images(known), targets[known]


@dataclass(frozen=True)
class Validation:
    accuracy: float
    """On examples that it was not fitted on."""
    rival_accuracy: float
    """Of `auto` without this rule, on the same."""
    is_better: bool


@dataclass(frozen=True, eq=False)
class Learned(Rule):
    name = "learned"
    summary = "A small network, fitted on labelled images, combines the answers."
    fitted = True

    examples: Examples
    """It holds for their cohort, which gives the order of its inputs."""
    hidden: Floats
    """[clients × classes + 1, hidden]; the last row is the bias."""
    output: Floats
    """[hidden + 1, classes]; the last row is the bias."""
    validation: Validation | None = None
    revision: int = REVISION
    """Of the aggregator whose answers it was fitted on."""

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.hidden.tobytes() + self.output.tobytes()).hexdigest()[:16]

    def why_unusable(self, cohort: Cohort) -> str:
        changes = cohort.changes_since(self.examples.votes.cohort.identity)
        if not changes and len(cohort.labels) != self.output.shape[1]:
            changes = "the classes have changed"
        if not changes and self.revision != REVISION:
            changes = "it was fitted under another revision of the rules"
        return changes and f"the rule {self.name!r} is stale: {changes}; run `coinfer fit` again"

    def suits(self, cohort: Cohort) -> bool:
        return bool(self.validation and self.validation.is_better) and not self.why_unusable(cohort)

    def score(self, votes: Votes) -> Scored:
        cohort = votes.cohort
        order = {client.name: row for row, client in enumerate(self.examples.votes.cohort.clients)}
        rows = np.array([order[client.name] for client in cohort.clients])
        inputs = np.zeros((votes.images, len(self.hidden) - 1), np.float32)
        places = rows[cohort.owners] * len(cohort.labels) + cohort.columns
        inputs[:, places] = votes.probabilities
        activations = np.maximum(inputs @ self.hidden[:-1] + self.hidden[-1], 0)
        logits = activations @ self.output[:-1] + self.output[-1]
        probabilities = Scored.softmax(cohort, logits, cohort.counts).probabilities

        def weights() -> Floats:
            """How far each client's answer, against its usual one, raised the label's logit."""
            output = self.output[:-1]
            lead = output.T[logits.argmax(1)] - output.mean(1)
            slopes = (lead * (activations > 0)) @ self.hidden[places].T
            usual = np.concatenate([self._usual_answers[row] for row in rows])
            pulls = cohort.by_client(slopes * (votes.probabilities - usual)).clip(1e-12)
            shares: Floats = pulls / pulls.sum(1, keepdims=True)
            return shares

        return Scored(probabilities, weights)

    @cached_property
    def _usual_answers(self) -> list[Floats]:
        return [answer.probabilities.mean(0) for answer in self.examples.votes.answers]


class _Client(BaseModel):
    name: str
    labels: tuple[str, ...]
    counts: tuple[NonNegativeInt, ...]
    model_id: str = ""
    recipe: str = ""
    scale: Scale | None = None
    merging: str = ""
    defence: str = ""

    def status(self, answer: Answer) -> ClientStatus:
        model = ModelSpec(
            self.labels,
            self.counts,
            self.model_id,
            score="probabilities" if answer.evidence is None else "evidence",
            scale=self.scale or undeclared_scale(self.recipe),
            merging=self.merging,
        )
        return ClientStatus(self.name, "ready", 1, self.recipe, model, defence=self.defence)


class _Description(BaseModel):
    format_version: int = FORMAT_VERSION
    voters: tuple[_Client, ...]
    truths: tuple[str, ...]
    accuracy: float
    rival_accuracy: float
    is_better: bool | None = None
    """Early files have none, and stand for any rule that is no worse."""
    revision: int = 3
    """Format 1 has none, and was last written under this one."""


def to_bytes(rule: Learned) -> bytes:
    """One safetensors file. Its `description` tensor is JSON, with the format version."""
    votes, validation = rule.examples.votes, rule.validation or Validation(0, 1, False)
    clients = tuple(
        _Client(name=client.name, recipe=client.recipe, defence=client.defence, **vars(model))
        for client, model in zip(votes.cohort.clients, votes.cohort.models, strict=True)
    )
    description = _Description(
        voters=clients, truths=rule.examples.truths, revision=rule.revision, **vars(validation)
    )
    arrays = {"hidden": rule.hidden, "output": rule.output}
    for row, answer in enumerate(votes.answers):
        arrays |= {
            f"probabilities.{row}": answer.probabilities,
            f"confidence.{row}": answer.confidence,
        }
        if answer.evidence is not None:
            arrays[f"evidence.{row}"] = answer.evidence
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        | {"description": np.frombuffer(description.model_dump_json().encode(), np.uint8)}
    )


def from_bytes(content: bytes, what: str = "the fitted rule") -> Learned:
    try:
        arrays = safetensors.numpy.load(content)
        fields = json.loads(arrays.pop("description").tobytes())
        check_version(what, fields["format_version"], FORMAT_VERSION)
        return _checked(_Description.model_validate(fields), arrays)
    except (
        SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise BadFormat(f"{what} is damaged; remove it and run `coinfer fit` again") from error


def _checked(described: _Description, arrays: dict[str, Floats]) -> Learned:
    if not all(a.dtype == np.float32 and (abs(a) < 1e6).all() for a in arrays.values()):
        raise ValueError("values")
    clients, answers = [], []
    for row, client in enumerate(described.voters):
        given = arrays[f"probabilities.{row}"], arrays[f"confidence.{row}"]
        answers.append(Answer(*given, arrays.get(f"evidence.{row}")))
        clients.append(client.status(answers[-1]))
        if reason := fault(answers[-1], len(described.truths), len(client.labels)):
            raise ValueError(reason)
        if len(client.counts) != len(client.labels) or not any(client.counts):
            raise ValueError("counts")
    cohort, hidden, output = Cohort(clients), arrays["hidden"], arrays["output"]
    classes, units = len(cohort.labels), len(output) - 1
    shapes = (len(clients) * classes + 1, units), (units + 1, classes)
    if not classes or (hidden.shape, output.shape) != shapes:
        raise ValueError("shapes")
    accuracy, rival, is_better = described.accuracy, described.rival_accuracy, described.is_better
    validation = Validation(accuracy, rival, accuracy >= rival if is_better is None else is_better)
    examples = Examples(cohort.votes(answers), described.truths)
    return Learned(examples, hidden, output, validation, described.revision)
