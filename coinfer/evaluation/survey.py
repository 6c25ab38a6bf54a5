"""What every rule and client of a live network said about labelled images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Mask
from coinfer.core.labels import LabelSpace, label_key
from coinfer.core.spec import ClientStatus, ModelSpec, MomentSpec, Scale, undeclared_scale
from coinfer.strategies import Cohort
from coinfer.strategies.voting.learned import Examples


@dataclass(frozen=True)
class SentImage:
    index: int
    name: str
    data: bytes
    truth: str


@dataclass(frozen=True)
class Results:
    """All that one rule said."""

    space: LabelSpace
    probabilities: Floats
    """[images, classes]"""
    familiarity: Floats
    candidates: list[list[str]]
    decisions: list[str]
    calibration: str
    appearance: Floats | None

    def covers(self, truths: Sequence[str]) -> Mask:
        """[images]; whether the candidates hold the true class."""
        pairs = zip(truths, self.candidates, strict=True)
        return np.array([label_key(truth) in map(label_key, names) for truth, names in pairs])

    def on(self, space: LabelSpace) -> Floats:
        """The probabilities, with the columns of another space."""
        return _laid_out(self.probabilities, self.space.labels, space)


def _laid_out(probabilities: Floats, classes: Sequence[str], space: LabelSpace) -> Floats:
    columns = space.positions(classes)
    wide = np.zeros((len(probabilities), len(space.labels)), np.float32)
    wide[:, columns[columns >= 0]] = probabilities[:, columns >= 0]
    return wide


@dataclass
class Survey:
    indices: list[int] = field(default_factory=list)
    """Each image's position in its split."""
    names: list[str] = field(default_factory=list)
    truths: list[str] = field(default_factory=list)
    """As the network spells them."""
    guesses: dict[str, list[str]] = field(default_factory=dict)
    """Each rule's label for each image."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a rule could not be used on some batch."""
    answers: dict[ClientStatus, list[Answer]] = field(default_factory=dict)
    incomplete: int = 0
    """Images that some asked client did not answer."""
    skipped: int = 0
    bases: set[str] = field(default_factory=set)
    """The rules that did the first rule's work."""
    _details: list[dict[str, Any]] = field(default_factory=list)

    def results(self) -> Results | None:
        """Of the first rule, unless it failed on some batch. The first release gives none."""
        parts = self._details
        if sum(len(part["decisions"]) for part in parts) < len(self.truths):
            return None
        space = LabelSpace(label for part in parts for label in part["classes"])
        states, looks = {part["calibration"] for part in parts}, [p["appearance"] for p in parts]
        return Results(
            space,
            np.concatenate([_laid_out(p["probabilities"], p["classes"], space) for p in parts]),
            np.concatenate([part["familiarity"] for part in parts]),
            [names for part in parts for names in part["candidates"]],
            [decision for part in parts for decision in part["decisions"]],
            states.pop() if len(states) == 1 else "stale",
            np.concatenate(looks) if all(looks) else None,
        )

    def examples(self) -> Examples | None:
        """The answers of the clients that answered every image."""
        whole = {client: concatenate(parts) for client, parts in self.answers.items()}
        whole = {v: a for v, a in whole.items() if len(a.confidence) == len(self.truths)}
        if not whole:
            return None
        return Examples(Cohort(list(whole)).votes(list(whole.values())), tuple(self.truths))

    def add(self, batch: Sequence[SentImage], reply: dict[str, Any]) -> None:
        self.indices += [image.index for image in batch]
        self.names += [image.name for image in batch]
        self.truths += [image.truth for image in batch]
        self.incomplete += len(batch) * (reply["answered"] < reply["asked"])
        if details := reply.get("details"):
            self.bases.add(next(iter(reply["rules"].values()))["rule"])
            probabilities = np.array(details["probabilities"], np.float32)
            self._details.append(details | {"probabilities": probabilities})
        for rule, result in reply["rules"].items():
            if "error" in result:
                self.errors[rule] = result["error"]
            else:
                self.guesses.setdefault(rule, []).extend(result["labels"])
        for given in reply.get("answers", ()):
            names = ("probabilities", "confidence", "evidence", "scores")
            arrays: dict[str, Any] = {n: np.array(given[n], "f4") for n in names if given.get(n)}
            self.answers.setdefault(status_of(given), []).append(Answer(**arrays))


def status_of(client: dict[str, Any]) -> ClientStatus:
    """From a gateway's JSON. One of the first release gives no score or scale."""
    model = ModelSpec(
        tuple(client["labels"]),
        tuple(client["counts"]),
        client["model_id"],
        score=client.get("score", "probabilities"),
        scale=Scale(**client["scale"]) if "scale" in client else undeclared_scale(client["recipe"]),
        moment=MomentSpec(**client["moment"]) if client.get("moment") else None,
        merging=client.get("merging", ""),
    )
    defence = client.get("defence", "")
    return ClientStatus(client["name"], "ready", 1, client["recipe"], model, defence=defence)
