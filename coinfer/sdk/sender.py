"""Sending a data set's images to a gateway, within its limits."""

import base64
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from coinfer.core.arrays import Integers
from coinfer.datasets.source import Source, Split
from coinfer.errors import BadImage, DeadlineExceeded, TooLarge
from coinfer.evaluation.survey import SentImage
from coinfer.sdk.inputs import to_file
from coinfer.sdk.transport import Transport

if TYPE_CHECKING:
    from coinfer.sdk.local import LocalEncoder

log = logging.getLogger(__name__)

_FIRST_BATCH, _LARGEST_BATCH = 4, 128
_BATCH_BYTES = 20_000_000
_BATCH_SECONDS = 1.0
"""Batches grow until they take this long, which keeps slow models well inside the deadline."""


Reply = tuple[list[SentImage], dict[str, Any]]
"""Some images, without their bytes, and the gateway's reply about them."""


class Sender:
    """Sends images of one split, in batches that follow the network's pace."""

    def __init__(
        self,
        gateway: Transport,
        source: Source,
        split: Split,
        classes: Sequence[str],
        rules: Sequence[str],
        with_answers: bool,
        calibrated: bool,
        encoder: "LocalEncoder | None",
    ) -> None:
        """`classes` are the source's labels as the network spells them."""
        for remark in source.remarks(split):
            log.warning("%s", remark)
        self.skipped: set[int] = set()
        self._gateway, self._source, self._encoder = gateway, source, encoder
        self._split: Split = split
        self._classes = classes
        self._size = _FIRST_BATCH
        self._parameters = {"rule": list(dict.fromkeys(rules)), "answers": with_answers}
        self._parameters |= {"details": True, "calibrated": calibrated}
        if encoder:
            self._parameters["encoder"] = encoder.digest

    def replies(self, indices: Integers) -> Iterator[Reply]:
        images, started = self._images(indices), time.monotonic()
        while batch := _take(images, self._size):
            yield from self._ask(batch)
            # Encoding here counts too, or the progress would stand still for long.
            quick, started = time.monotonic() - started < _BATCH_SECONDS, time.monotonic()
            size = self._size
            self._size = min(2 * size, _LARGEST_BATCH) if quick else max(1, size * 3 // 4)

    def _images(self, indices: Integers) -> Iterator[SentImage]:
        targets, files = (
            self._source.targets(self._split),
            self._source.encoded(self._split, indices),
        )
        for (name, data), index in zip(files, indices.tolist(), strict=True):
            try:
                content = self._encoder(data) if self._encoder else to_file(data, repr(name))
                yield SentImage(index, name, content, self._classes[targets[index]])
            except (BadImage, TooLarge) as error:
                self._skip(index, name, error)

    def _ask(self, batch: list[SentImage]) -> Iterator[Reply]:
        body = {"images": [base64.b64encode(image.data).decode() for image in batch]}
        try:
            reply = self._gateway.json("POST", "/v1/compare", params=self._parameters, json=body)
        except (BadImage, TooLarge, DeadlineExceeded) as error:
            if len(batch) > 1:
                yield from self._ask(batch[: len(batch) // 2])
                yield from self._ask(batch[len(batch) // 2 :])
            elif isinstance(error, DeadlineExceeded):
                raise
            else:
                self._skip(batch[0].index, batch[0].name, error)
        else:
            yield [replace(image, data=b"") for image in batch], reply

    def _skip(self, index: int, name: str, error: Exception) -> None:
        if index not in self.skipped:
            self.skipped.add(index)
            log.warning("skipped %r: %s", name, str(error).removeprefix("images[0]: "))


def _take(images: Iterator[SentImage], count: int) -> list[SentImage]:
    batch, size = [], 0
    for image in islice(images, count):
        batch.append(image)
        size += len(image.data)
        if size > _BATCH_BYTES:
            break
    return batch
