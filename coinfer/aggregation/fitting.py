"""A fitted `learned` rule with the answers that it was fitted on, and its file format."""

import json
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from coinfer.aggregation.auto import auto
from coinfer.aggregation.learned import Learned, fit
from coinfer.aggregation.votes import LabelSpace, Voter, Votes
from coinfer.core.answers import Answer, fault
from coinfer.core.arrays import Integers
from coinfer.core.labels import label_key
from coinfer.core.storage import check_version
from coinfer.errors import BadFormat, InvalidInput

FORMAT_VERSION = 1
_LEAST_IMAGES = 20
_CHECK_SHARE = 0.2


@dataclass(frozen=True)
class Examples:
    """Labelled answers. They are all that a refit needs; the images are not kept."""

    voters: tuple[Voter, ...]
    answers: tuple[Answer, ...]
    """One for each voter, over its own labels."""
    truths: tuple[str, ...]
    """Each image's label."""

    def of_voters(self, voters: set[Voter]) -> "Examples":
        rows = [row for row, voter in enumerate(self.voters) if voter in voters]
        return Examples(
            tuple(self.voters[row] for row in rows),
            tuple(self.answers[row] for row in rows),
            self.truths,
        )

    def lined_up(self) -> tuple[Votes, Integers]:
        """Votes and targets, [images], for the images whose label the network knows."""
        votes = LabelSpace(self.voters).votes(self.answers)
        positions = {label_key(label): position for position, label in enumerate(votes.labels)}
        targets = np.array([positions.get(label_key(truth), -1) for truth in self.truths])
        known = np.flatnonzero(targets >= 0)
        return votes.of_images(known), targets[known]


@dataclass(frozen=True)
class Fitting:
    rule: Learned
    examples: Examples
    accuracy: float
    """Of a rule fitted on four fifths of the examples, on the other fifth."""
    rival_accuracy: float
    """Of `auto` without this rule, on that same fifth."""

    @property
    def is_best(self) -> bool:
        return self.accuracy >= self.rival_accuracy


def fit_examples(examples: Examples) -> Fitting:
    votes, targets = examples.lined_up()
    if len(targets) < _LEAST_IMAGES:
        raise InvalidInput(
            f"only {len(targets)} images have a label that the network knows; "
            f"give at least {_LEAST_IMAGES}"
        )
    order = np.random.default_rng(0).permutation(len(targets))
    check, rest = np.split(order, [int(len(order) * _CHECK_SHARE)])
    accuracy, rival = (
        float(np.mean(rule(votes.of_images(check)).probabilities.argmax(1) == targets[check]))
        for rule in (fit(votes.of_images(rest), targets[rest]), auto)
    )
    return Fitting(fit(votes, targets), examples, accuracy, rival)


class _Description(BaseModel):
    voters: tuple[Voter, ...]
    truths: tuple[str, ...]
    accuracy: float
    rival_accuracy: float


def to_bytes(fitting: Fitting) -> bytes:
    """One safetensors file. Its `description` tensor is JSON, with the format version."""
    description = {
        "format_version": FORMAT_VERSION,
        "voters": [asdict(voter) for voter in fitting.examples.voters],
        "truths": fitting.examples.truths,
        "accuracy": fitting.accuracy,
        "rival_accuracy": fitting.rival_accuracy,
    }
    arrays = {"hidden": fitting.rule.hidden, "output": fitting.rule.output}
    for row, answer in enumerate(fitting.examples.answers):
        arrays |= {
            f"probabilities.{row}": answer.probabilities,
            f"confidence.{row}": answer.confidence,
        }
        if answer.evidence is not None:
            arrays[f"evidence.{row}"] = answer.evidence
    return safetensors.numpy.save(
        {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        | {"description": np.frombuffer(json.dumps(description).encode(), np.uint8)}
    )


def from_bytes(content: bytes, what: str = "the fitted rule") -> Fitting:
    try:
        arrays = safetensors.numpy.load(content)
        fields = json.loads(arrays.pop("description").tobytes())
        check_version(what, fields["format_version"], FORMAT_VERSION)
        described = _Description.model_validate(fields)
        answers = tuple(
            Answer(
                arrays[f"probabilities.{row}"],
                arrays[f"confidence.{row}"],
                arrays.get(f"evidence.{row}"),
            )
            for row in range(len(described.voters))
        )
        labels = LabelSpace(described.voters).labels
        rule = Learned(described.voters, labels, arrays["hidden"], arrays["output"])
        units = len(rule.output) - 1
        shapes = [(rule.hidden.shape, (len(answers) * len(labels) + 1, units))]
        shapes += [(rule.output.shape, (units + 1, len(labels)))]
        if not labels or any(found != expected for found, expected in shapes):
            raise ValueError("shapes")
        for voter, answer in zip(described.voters, answers, strict=True):
            if reason := fault(answer, len(described.truths), len(voter.labels)):
                raise ValueError(reason)
        if not all(a.dtype == np.float32 and (abs(a) < 1e6).all() for a in arrays.values()):
            raise ValueError("values")
    except (
        SafetensorError,
        KeyError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise BadFormat(f"{what} is damaged; remove it and run `coinfer fit` again") from error
    examples = Examples(described.voters, answers, described.truths)
    return Fitting(rule, examples, described.accuracy, described.rival_accuracy)
