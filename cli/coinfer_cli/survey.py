"""Sending labelled images through a gateway, and keeping what every rule and client said."""

import base64
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from coinfer.aggregation import Cohort
from coinfer.aggregation.learned import Examples
from coinfer.core.answers import Answer, concatenate
from coinfer.core.arrays import Integers
from coinfer.core.spec import ClientStatus, ModelSpec, Scale, undeclared_scale
from coinfer.data.source import Source, Split
from coinfer.errors import BadImage, DeadlineExceeded, InvalidInput, TooLarge
from coinfer.sdk.inputs import to_file
from coinfer.sdk.transport import Transport

log = logging.getLogger(__name__)

_FIRST_BATCH, _LARGEST_BATCH = 4, 128
_BATCH_BYTES = 20_000_000
_BATCH_SECONDS = 1.0
"""Batches grow until they take this long, which keeps slow models well inside the deadline."""


@dataclass(frozen=True)
class _Image:
    name: str
    data: bytes
    truth: str


@dataclass
class Survey:
    truths: list[str] = field(default_factory=list)
    guesses: dict[str, list[str]] = field(default_factory=dict)
    """Each rule's label for each image."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why a rule could not be used on some batch."""
    answers: dict[ClientStatus, list[Answer]] = field(default_factory=dict)
    incomplete: int = 0
    """Images that some asked client did not answer."""
    skipped: int = 0

    def examples(self) -> Examples | None:
        """The answers of the clients that answered every image."""
        whole = {client: concatenate(parts) for client, parts in self.answers.items()}
        whole = {v: a for v, a in whole.items() if len(a.confidence) == len(self.truths)}
        if not whole:
            return None
        return Examples(Cohort(list(whole)).votes(list(whole.values())), tuple(self.truths))

    def add(self, truths: Sequence[str], reply: dict[str, Any]) -> None:
        self.truths += truths
        self.incomplete += len(truths) * (reply["answered"] < reply["asked"])
        for rule, result in reply["rules"].items():
            if "error" in result:
                self.errors[rule] = result["error"]
            else:
                self.guesses.setdefault(rule, []).extend(result["labels"])
        for given in reply.get("answers", ()):
            arrays = [given[name] for name in ("probabilities", "confidence", "evidence")]
            answer = Answer(*(a and np.array(a, np.float32) for a in arrays))
            self.answers.setdefault(status_of(given), []).append(answer)


def status_of(client: dict[str, Any]) -> ClientStatus:
    """From a gateway's JSON. One of the first release gives no score or scale."""
    model = ModelSpec(
        tuple(client["labels"]),
        tuple(client["counts"]),
        client["model_id"],
        score=client.get("score", "probabilities"),
        scale=Scale(**client["scale"]) if "scale" in client else undeclared_scale(client["recipe"]),
    )
    return ClientStatus(client["name"], "ready", 1, client["recipe"], model)


def survey(
    gateway: Transport,
    source: Source,
    split: Split,
    indices: Integers,
    rules: Sequence[str],
    with_answers: bool,
    progress: Callable[[float, str], None],
) -> Survey:
    """No `rules` means all of them. A file that is no image is skipped with a warning."""
    for remark in source.remarks(split):
        log.warning("%s", remark)
    result, size = Survey(), _FIRST_BATCH
    images = _images(source, split, indices, result)
    parameters = {"rule": list(rules), "answers": with_answers}
    while batch := _take(images, size):
        started = time.monotonic()
        _ask(gateway, parameters, batch, result)
        quick = time.monotonic() - started < _BATCH_SECONDS
        size = min(2 * size, _LARGEST_BATCH) if quick else max(1, size * 3 // 4)
        done = len(result.truths) + result.skipped
        progress(done / len(indices), f"({done} of {len(indices)} images)")
    if not result.truths:
        raise InvalidInput(f"{source.spec} has no readable image to send; check its files")
    return result


def _images(source: Source, split: Split, indices: Integers, result: Survey) -> Iterator[_Image]:
    targets = source.targets(split)[indices]
    for (name, data), target in zip(source.encoded(split, indices), targets, strict=True):
        try:
            yield _Image(name, to_file(data, repr(name)), source.labels[target])
        except (BadImage, TooLarge) as error:
            result.skipped += 1
            log.warning("skipped %r: %s", name, error)


def _take(images: Iterator[_Image], count: int) -> list[_Image]:
    batch, size = [], 0
    for image in islice(images, count):
        batch.append(image)
        size += len(image.data)
        if size > _BATCH_BYTES:
            break
    return batch


def _ask(
    gateway: Transport, parameters: dict[str, Any], batch: list[_Image], result: Survey
) -> None:
    body = {"images": [base64.b64encode(image.data).decode() for image in batch]}
    try:
        reply = gateway.json("POST", "/v1/compare", params=parameters, json=body)
        result.add([image.truth for image in batch], reply)
    except (BadImage, TooLarge, DeadlineExceeded) as error:
        if len(batch) > 1:
            _ask(gateway, parameters, batch[: len(batch) // 2], result)
            return _ask(gateway, parameters, batch[len(batch) // 2 :], result)
        if isinstance(error, DeadlineExceeded):
            raise
        result.skipped += 1
        log.warning("skipped %r: %s", batch[0].name, str(error).removeprefix("images[0]: "))
