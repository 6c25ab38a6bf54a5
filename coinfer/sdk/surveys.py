"""Asking a live task about labelled images."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from coinfer.core.arrays import Integers
from coinfer.core.class_list import ClassList
from coinfer.core.findings import truths_of
from coinfer.core.kinds import ANOMALY, SINGLE_LABEL
from coinfer.core.labels import label_key
from coinfer.core.results import Respondents
from coinfer.datasets.catalog import locate, open_source
from coinfer.datasets.options import join_spec, split_spec
from coinfer.datasets.source import Source, Split
from coinfer.errors import InvalidInput, Unavailable
from coinfer.evaluation.survey import Survey, status_of
from coinfer.sdk.batches import Batches, Item
from coinfer.sdk.transport import Transport
from coinfer.strategies import Cohort

if TYPE_CHECKING:
    from coinfer.sdk.local import LocalEncoder

log = logging.getLogger(__name__)

Progress = Callable[[float, str], None]
"""Takes the share that is done, and a note."""
_FIRST_ROUND, _ROUND_GROWTH = 24, 1.5


def _clients(gateway: Transport, local: bool) -> list[dict[str, Any]]:
    clients = gateway.json("GET", "/v1/clients")["clients"]
    return [client for client in clients if not local or client["input"] == "features"]


def ready_cohort(gateway: Transport, local: bool = False) -> Cohort:
    """The clients that a query goes to. With `local`, it has features alone."""
    clients = _clients(gateway, local)
    if not (ready := [status_of(client) for client in clients if client["state"] == "ready"]):
        raise Unavailable("no client is ready; start one with `coinfer client`")
    return Cohort(ready)


def rules_revision(gateway: Transport) -> int:
    return int(gateway.json("GET", "/v1/rules")["revision"])


def own_task(gateway: Transport) -> dict[str, Any]:
    """The task that is asked, as `GET /v1/tasks` describes it."""
    name = gateway.json("GET", "/v1/clients")["task"]
    tasks: list[dict[str, Any]] = gateway.json("GET", "/v1/tasks")["tasks"]
    return next(task for task in tasks if task["name"] == name)


def open_for(gateway: Transport, data: str, state: Path) -> Source:
    """The data, read as the task's kind asks. Data that is not there is refused first."""
    (place, options), _ = split_spec(data), locate(data)
    task = own_task(gateway)
    wanted = {"kind": task["kind"], "normal": options.normal or task["normal"]}
    if options.kind not in (SINGLE_LABEL, kind := task["kind"]):
        raise InvalidInput(f"the task is {kind}; drop --kind, or name another --task")
    return open_source(join_spec(place, options.model_copy(update=wanted)), state)


def one_version(gateway: Transport) -> Transport:
    """For the snapshot that answers now, whichever is promoted later."""
    return gateway if gateway.snapshot else gateway.about(snapshot=own_task(gateway)["snapshot"])


def class_names(gateway: Transport, labels: Sequence[str]) -> list[str]:
    """Each label as the task spells it, an alias too. One that it lacks stays as it is."""
    classes = gateway.json("GET", "/v1/classes")["classes"]
    known = ClassList([each["name"], *each["aliases"]] for each in classes)
    return [known.name_of(label) or label for label in labels]


def evenly_spread(indices: Integers, most: int | None) -> Integers:
    return indices[
        np.linspace(0, len(indices) - 1, min(len(indices), most or len(indices)), dtype=int)
    ]


@dataclass(frozen=True)
class Surveyor:
    """Some images of a data set, and the gateway to ask. One that is no image is skipped."""

    gateway: Transport
    source: Source
    split: Split
    indices: Integers
    progress: Progress
    encoder: "LocalEncoder | None" = None
    """With it, no image is sent."""

    @cached_property
    def classes(self) -> list[str]:
        """The source's labels as the task spells them."""
        return class_names(self.gateway, self.source.labels)

    @cached_property
    def truths(self) -> list[str]:
        """Of every image of the split, in those classes."""
        if (marks := self.source.marks(self.split)) is not None:
            return truths_of(marks, self.classes)
        truths = np.array(self.classes, object)[self.source.targets(self.split)]
        if self.source.options.kind == ANOMALY:
            truths[self.source.is_good(self.split)] = own_task(self.gateway)["normal"]
        return list(truths)

    def cases(self, indices: Sequence[int]) -> list[int]:
        """A number for each image, equal for those of one case. It tells nothing of the patient."""
        names, numbers = self.source.case_names(self.split), dict[object, int]()
        return [numbers.setdefault(label_key(names[i]) or i, len(numbers)) for i in indices]

    def ask(
        self, rules: Sequence[str], with_answers: bool = False, calibrated: bool = True
    ) -> Survey:
        survey, batches = Survey(), self._batches(rules, with_answers, calibrated=calibrated)
        self._take(survey, self._send(batches, self.indices, survey))
        return self._finished(survey)

    def ask_everyone(
        self, cohort: Cohort, rule: str, with_answers: bool = False, keep: Sequence[str] = ()
    ) -> Survey:
        """Uncalibrated results, of only those images that every client of the cohort answered.

        The images go in random rounds, so that what is done when a client stops answering, as at
        its query cap, is a fair sample. `keep` is what an aggregator is to hold of them.
        """
        survey, batches = (
            Survey(),
            self._batches([rule], with_answers, calibrated=False, keep=list(keep)),
        )
        ids = [model.model_id for model in cohort.models]
        everyone = Respondents(tuple(zip(cohort.identity, ids, strict=True))).cohort_id

        def whole_round(indices: Integers) -> list[Item]:
            items = []
            for item in self._send(batches, indices, survey):
                if item.reply and item.reply["cohort_id"] != everyone:
                    return []
                items.append(item)
            return items

        for indices in _rounds(self.indices):
            if not (items := whole_round(indices) or whole_round(indices)):
                survey.incomplete = len(self.indices) - len(survey.truths) - survey.skipped
                break
            self._take(survey, iter(items))
        self._check_unchanged(cohort)
        if survey.incomplete:
            trouble = (
                f"every client answered only {len(survey.truths)} of the {len(self.indices)} "
                "images, as one reached its query cap or missed the deadline"
            )
            if not survey.truths:
                raise Unavailable(f"{trouble}; see `coinfer clients`, and run this again")
            log.warning("%s; the rest are left out", trouble)
        return self._finished(survey)

    def _batches(self, rules: Sequence[str], with_answers: bool, **more: object) -> Batches:
        for remark in self.source.remarks(self.split):
            log.warning("%s", remark)
        parameters = {"rule": list(dict.fromkeys(rules)), "answers": with_answers}
        parameters |= {"details": True} | more
        return Batches(self.gateway, "/v1/compare", parameters, self.encoder)

    def _send(self, batches: Batches, indices: Integers, survey: Survey) -> Iterator[Item]:
        files = zip(self.source.encoded(self.split, indices), indices.tolist(), strict=True)
        items = (Item(repr(name), content, tag=(index, name)) for (name, content), index in files)
        for done, item in enumerate(batches.send(items), len(survey.truths) + survey.skipped + 1):
            self.progress(done / len(self.indices), f"({done} of {len(self.indices)} images)")
            yield item

    def _take(self, survey: Survey, items: Iterator[Item]) -> None:
        def answered() -> Iterator[Item]:
            for item in items:
                if item.error:
                    survey.skipped += 1
                    log.warning("skipped %s", item.error)
                else:
                    yield item

        for _, request in groupby(answered(), lambda item: id(item.reply)):
            batch = list(request)
            for index, name in (item.tag for item in batch):
                survey.indices.append(index)
                survey.names.append(name)
                survey.truths.append(self.truths[index])
            survey.add(batch[0].reply or {}, len(batch))

    def _finished(self, survey: Survey) -> Survey:
        if not survey.truths:
            raise InvalidInput(f"{self.source.spec} has no readable image to send; check its files")
        return survey

    def _check_unchanged(self, cohort: Cohort) -> None:
        """A client that is only suspended, as at its query cap, comes back as it was."""
        now = [
            status_of(client)
            for client in _clients(self.gateway, local=bool(self.encoder))
            if client["state"] == "ready"
            or (client["state"] == "suspended" and client["name"] in cohort.identity)
        ]
        if changes := Cohort(now).changes_since(cohort.identity):
            raise Unavailable(f"the network changed meanwhile ({changes}); run this again")


def _rounds(indices: Integers) -> Iterator[Integers]:
    rest, size = np.random.default_rng(0).permutation(indices), _FIRST_ROUND
    while len(rest):
        yield np.sort(rest[:size])
        rest, size = rest[size:], int(size * _ROUND_GROWTH)


def local_encoder(gateway: Transport, local: bool) -> "LocalEncoder | None":
    if not local:
        return None
    from coinfer.sdk.local import LocalEncoder, offered_encoder

    return LocalEncoder(*offered_encoder(gateway))
