"""What every rule and client of a live network said about labelled images."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Floats, Integers, Tensors, concatenated
from coinfer.core.decisions import CLEARED, DECISIONS, FLAGGED, UNCLEARED
from coinfer.core.findings import UNDECIDED
from coinfer.core.labels import LabelSpace
from coinfer.core.predictions import RESULTS
from coinfer.core.results import Result
from coinfer.core.spec import ClientStatus, ModelSpec, Scale
from coinfer.strategies import Cohort
from coinfer.strategies.voting.learned import Examples


@dataclass
class Survey:
    unit: ClassVar[str] = "images"
    """What a row is. A report's counts have this name."""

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
    cohorts: set[str] = field(default_factory=set)
    """The ids of the sets of clients that answered."""
    merged: Result | None = None
    """The first rule's result, where the rows were asked about as predictions."""
    maps: list[Floats] = field(default_factory=list)
    """Each row's heat map, if those were asked for."""
    covers: dict[int, Floats] = field(default_factory=dict)
    """For the rows where that is known, the share of each cell of the map that is a defect."""
    threshold: float | None = None
    """An anomaly task's, for one image."""
    _details: list[dict[str, Any]] = field(default_factory=list)

    def add(self, reply: dict[str, Any], images: int) -> None:
        """Take a reply of `/v1/compare` about the next images."""
        self.incomplete += images * (reply["answered"] < reply["asked"])
        self.cohorts.add(reply["cohort_id"])
        if details := reply.get("details"):
            self.bases.add(next(iter(reply["rules"].values()))["rule"])
            self._details.append(details | {"probabilities": np.float32(details["probabilities"])})
        for rule, result in reply["rules"].items():
            if "error" in result:
                self.errors[rule] = result["error"]
            else:
                self.guesses.setdefault(rule, []).extend(result["labels"])
        for given in reply.get("answers", ()):
            arrays: Tensors = {
                n: np.array(given[n], "f4") for n in Answer.__slots__ if given.get(n)
            }
            self.answers.setdefault(status_of(given), []).append(Answer(**arrays))

    def result(self, space: LabelSpace | None = None) -> Result | None:
        """The first rule's, in the classes of `space` if given. None if it failed on a batch."""
        if self.merged:
            return self.merged
        parts = self._details
        if sum(len(part["decisions"]) for part in parts) < len(self.truths):
            return None
        space = space or LabelSpace(label for part in parts for label in part["classes"])
        states = {part["calibration"] for part in parts}
        tensors: dict[str, Any] = concatenated([_tensors(part, space) for part in parts])
        return RESULTS[parts[-1]["kind"]](
            rule=min(self.bases),
            labels=space.labels,
            normal=parts[-1]["normal"],
            calibration=states.pop() if len(states) == 1 else "stale",
            **tensors,
        )

    def subject(self, row: int) -> dict[str, Any]:
        """The fields by which a report names a row."""
        return {"file": self.names[row], "index": self.indices[row]}

    def counts(self) -> dict[str, int]:
        return {"images": len(self.truths)}

    def tested(self) -> Integers:
        """The ascending positions of all the images that were asked about."""
        return np.array(self.indices)

    def receipts(self) -> list[str] | None:
        """For what an aggregator holds of every image, if it does."""
        receipts = [receipt for part in self._details for receipt in part["receipts"] or ()]
        return receipts if len(receipts) == len(self.truths) else None

    def examples(self) -> Examples | None:
        """The answers of the clients that answered every image."""
        whole = {client: concatenate(parts) for client, parts in self.answers.items()}
        whole = {v: a for v, a in whole.items() if len(a.confidence) == len(self.truths)}
        if not whole:
            return None
        return Examples(Cohort(list(whole)).votes(list(whole.values())), tuple(self.truths))


@dataclass
class CaseSurvey(Survey):
    """A row for each case, with the name and position of the image that drove its answer."""

    unit = "cases"

    ids: list[str] = field(default_factory=list)
    """The caller's own. They must never reach a log."""
    members: list[Integers] = field(default_factory=list)
    """The positions of each one's images."""

    def subject(self, row: int) -> dict[str, Any]:
        return {"case": self.ids[row], **super().subject(row)}

    def counts(self) -> dict[str, int]:
        return {"cases": len(self.truths), "images": len(self.tested())}

    def tested(self) -> Integers:
        return np.sort(np.concatenate(self.members))


def _tensors(details: dict[str, Any], space: LabelSpace) -> Tensors:
    # A class that `space` lacks has the position -1, and so goes to a last column that is dropped.
    probabilities = np.zeros((len(details["decisions"]), len(space.labels) + 1), np.float32)
    probabilities[:, space.positions(details["classes"])] = details["probabilities"]
    candidates = np.zeros(probabilities.shape, bool)
    for row, own in enumerate(details["candidates"]):
        candidates[row, space.positions(own)] = True
    tensors: Tensors = {
        "probabilities": probabilities[:, :-1],
        "candidates": candidates[:, :-1],
        "decisions": np.array(list(map(DECISIONS.index, details["decisions"])), np.uint8),
    }
    if details["flagged"]:
        is_normal = [names[0] == details["normal"] for names in details["candidates"]]
        flags = np.where(details["flagged"], np.where(is_normal, UNCLEARED, FLAGGED), CLEARED)
        tensors["flags"] = flags.astype(np.uint8)
    if details["findings"]:
        findings = np.full(probabilities.shape, UNDECIDED, np.uint8)
        findings[:, space.positions(details["classes"])] = details["findings"]
        tensors["findings"] = findings[:, :-1]
    names = "familiarity", "appearance", "misfit", "anomaly", "heat"
    return tensors | {name: np.array(details[name]) for name in names if details.get(name)}


def status_of(client: dict[str, Any]) -> ClientStatus:
    """A ready client as far as rules need it, from a gateway's JSON."""
    same = ("model_id", "score", "strategy", "noise", "width", "merging", "images")
    model = ModelSpec(
        labels=tuple(client["labels"]),
        counts=tuple(client["counts"]),
        scale=Scale(**client["scale"]),
        **{name: client[name] for name in same},
    )
    return ClientStatus(
        client["name"], "ready", 1, client["recipe"], model, defence=client["defence"]
    )
