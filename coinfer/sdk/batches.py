"""Sending any number of images within a gateway's limits, whatever its operator has set them to."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from coinfer.errors import BadImage, CoinferError, DeadlineExceeded, Overloaded, TooLarge
from coinfer.sdk.inputs import name_of, path_of, to_file
from coinfer.sdk.results import Prediction, Vote
from coinfer.sdk.transport import Transport

if TYPE_CHECKING:
    from coinfer.sdk.local import LocalEncoder

_FIRST_IMAGES, _MOST_IMAGES = 8, 128
_QUICK_SECONDS = 1.0
"""Requests grow while they are this quick, which keeps slow models well inside the deadline."""
_MOST_BYTES = 16_000_000
_BLAME = re.compile(r"'(\d+)': (.*)", re.DOTALL)
"""The gateway names the file that it cannot decode, and files are named by their row."""


@dataclass
class _Item:
    name: str
    file: str | None
    data: bytes = b""
    result: Prediction | CoinferError | None = None

    def fail(self, kind: type[CoinferError], message: str) -> None:
        self.result = kind(f"{self.name}: {message}")


class Batches:
    """One run of predictions. After a refusal for size, its later batches are smaller."""

    def __init__(
        self,
        transport: Transport,
        parameters: dict[str, Any],
        encoder: "LocalEncoder | None" = None,
    ) -> None:
        self._transport = transport
        self._parameters = parameters | ({"encoder": encoder.digest} if encoder else {})
        self._encoder = encoder
        self._size, self._ceiling = _FIRST_IMAGES, _MOST_IMAGES

    def predict(self, images: Iterable[object]) -> Iterator[Prediction | CoinferError]:
        batch: list[_Item] = []
        size = 0
        for position, image in enumerate(images):
            item = _Item(name_of(image, position), path_of(image))
            try:
                data = to_file(image, item.name)
                item.data = self._encoder(data) if self._encoder else data
            except (BadImage, TooLarge) as error:
                item.fail(type(error), str(error))
            if len(batch) == _MOST_IMAGES or size + len(item.data) > _MOST_BYTES:
                yield from self._settle(batch)
                batch, size = [], 0
            batch.append(item)
            size += len(item.data)
        yield from self._settle(batch)

    def _settle(self, batch: list[_Item]) -> Iterator[Prediction | CoinferError]:
        for item in batch:
            while item.result is None:
                self._try([other for other in batch if other.result is None][: self._size])
            yield item.result

    def _try(self, items: list[_Item]) -> None:
        """Settle at least one of `items`, or make the next try smaller."""
        started = time.monotonic()
        files = [("image", (str(row), item.data)) for row, item in enumerate(items)]
        try:
            response = self._transport.request(
                "POST", "/v1/predict", params=self._parameters, files=files
            )
        except Overloaded as error:
            # What is left of a quota or a query cap may still fit fewer.
            if len(items) == 1 or (error.retry_after or 0) <= 1:
                raise
            self._size = self._ceiling = len(items) // 2
            return
        except (BadImage, TooLarge, DeadlineExceeded) as error:
            if blamed := _BLAME.fullmatch(str(error)):
                items[int(blamed[1])].fail(type(error), blamed[2])
            elif len(items) > 1:
                self._size = self._ceiling = len(items) // 2
            elif isinstance(error, DeadlineExceeded):
                raise
            else:
                items[0].fail(type(error), str(error))
            return
        reply = self._transport.content_of(response)
        reply["request_id"] = response.headers.get("x-request-id", "")
        if time.monotonic() - started < _QUICK_SECONDS:
            self._size = min(2 * self._size, self._ceiling)
        for item, given in zip(items, reply["predictions"], strict=True):
            votes = [Vote.from_json(vote) for vote in given.get("votes", ())]
            item.result = Prediction.from_json(reply | given | {"votes": votes, "file": item.file})
