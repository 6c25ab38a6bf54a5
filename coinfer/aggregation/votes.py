"""The input and output of every rule: answers lined up on the network's classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from coinfer.core.answers import EVIDENCE_FLOOR, Answer
from coinfer.core.arrays import Floats, Integers, Mask
from coinfer.core.labels import label_key, tidy_label


@dataclass(frozen=True)
class Voter:
    """What a client declares about its model."""

    name: str
    labels: tuple[str, ...]
    counts: tuple[int, ...]
    model_id: str = ""
    recipe: str = ""


@dataclass(frozen=True)
class Votes:
    voters: tuple[Voter, ...]
    labels: tuple[str, ...]
    probabilities: Floats
    """[clients, images, classes]; 0 for a class that the client has no label for."""
    confidence: Floats
    """[clients, images]"""
    evidence: Floats
    """[clients, images, classes]; EVIDENCE_FLOOR where the client gave none."""
    gives_evidence: Mask
    """[clients]"""
    counts: Floats
    """[clients, classes]; training images."""

    def of_images(self, rows: slice | Integers) -> "Votes":
        return Votes(
            self.voters,
            self.labels,
            self.probabilities[:, rows],
            self.confidence[:, rows],
            self.evidence[:, rows],
            self.gives_evidence,
            self.counts,
        )

    def of_clients(self, rows: Integers) -> "Votes":
        return Votes(
            tuple(self.voters[row] for row in rows),
            self.labels,
            self.probabilities[rows],
            self.confidence[rows],
            self.evidence[rows],
            self.gives_evidence[rows],
            self.counts[rows],
        )


@dataclass(frozen=True)
class Combined:
    rule: str
    """The rule that was really used, which `auto` never is."""
    probabilities: Floats
    """[images, classes]"""
    weights: Floats
    """[clients, images]; each client's share in the result, summing to 1 over clients."""


class LabelSpace:
    """A set of clients and the union of their classes. Made once, and used for many queries."""

    def __init__(self, voters: Sequence[Voter]) -> None:
        self.voters = tuple(voters)
        spellings: dict[str, str] = {}
        for voter in voters:
            for label in voter.labels:
                spellings.setdefault(label_key(label), tidy_label(label))
        positions = {key: position for position, key in enumerate(sorted(spellings))}
        self.labels = tuple(spellings[key] for key in positions)
        self._counts = np.zeros((len(voters), len(positions)))
        self._columns: list[slice | list[int]] = []
        for row, voter in enumerate(voters):
            columns = [positions[label_key(label)] for label in voter.labels]
            self._counts[row, columns] = voter.counts
            in_order = columns == list(range(len(positions)))
            self._columns.append(slice(None) if in_order else columns)

    def votes(self, answers: Sequence[Answer | None]) -> Votes:
        """Line up one answer for each voter. None leaves a voter out; one at least must answer."""
        given = {row: answer for row, answer in enumerate(answers) if answer is not None}
        confidence = np.array([answer.confidence for answer in given.values()], np.float32)
        shape = (*confidence.shape, len(self.labels))
        probabilities = np.zeros(shape, np.float32)
        evidence = np.full(shape, EVIDENCE_FLOOR, np.float32)
        for position, (row, answer) in enumerate(given.items()):
            probabilities[position][:, self._columns[row]] = answer.probabilities
            if answer.evidence is not None:
                evidence[position][:, self._columns[row]] = answer.evidence
        return Votes(
            tuple(self.voters[row] for row in given),
            self.labels,
            probabilities,
            confidence,
            evidence,
            np.array([answer.evidence is not None for answer in given.values()]),
            self._counts[list(given)],
        )
