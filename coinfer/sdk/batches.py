"""Sending any number of images within a gateway's limits, whatever its operator has set them to."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from coinfer.errors import BadImage, CoinferError, DeadlineExceeded, Overloaded, TooLarge
from coinfer.sdk.inputs import to_file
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
class Item:
    """One image on its way. In the end it has a reply or an error."""

    name: str
    """How a message refers to it."""
    content: Any
    """The image as it was given, and then the bytes that are sent."""
    tag: Any = None
    """The caller's own."""
    reply: dict[str, Any] | None = None
    """The reply to the request that held it, with that request's `request_id`."""
    row: int = 0
    """Its position in that request."""
    error: CoinferError | None = None
    case: int = 0
    """A number in the place of the caller's id, which stays here."""
    case_size: int = 1

    def fail(self, kind: type[CoinferError], message: str) -> None:
        self.error = kind(f"{self.name}: {message}")


class Batches:
    """One run of requests to a route. After a refusal for size, its later batches are smaller."""

    def __init__(
        self,
        transport: Transport,
        route: str,
        parameters: dict[str, Any],
        encoder: "LocalEncoder | None" = None,
    ) -> None:
        self._transport, self._route, self._encoder = transport, route, encoder
        self._parameters = parameters | ({"encoder": encoder.digest} if encoder else {})
        self._size, self._ceiling = _FIRST_IMAGES, _MOST_IMAGES

    def send(self, items: Iterable[Item]) -> Iterator[Item]:
        """The same items in order, each as soon as it is settled."""
        batch: list[Item] = []
        size = 0
        for item in items:
            given, item.content = item.content, b""
            try:
                if not item.error:
                    file = to_file(given)
                    item.content = self._encoder(file) if self._encoder else file
            except (BadImage, TooLarge) as error:
                item.fail(type(error), str(error))
            if len(batch) >= self._size or size + len(item.content) > _MOST_BYTES:
                yield from self._settle(batch)
                batch, size = [], 0
            batch.append(item)
            size += len(item.content)
        yield from self._settle(batch)

    def _settle(self, batch: list[Item]) -> Iterator[Item]:
        for item in batch:
            while not (item.reply or item.error):
                self._try([each for each in batch if not (each.reply or each.error)][: self._size])
            item.content = b""
            yield item

    def _try(self, items: list[Item]) -> None:
        """Settle at least one of `items`, or make the next try smaller."""
        started = time.monotonic()
        files = [("image", (str(row), item.content)) for row, item in enumerate(items)]
        parameters, form = self._parameters, {}
        if any(item.case_size > 1 for item in items):
            # A case's parts are merged here, which takes all their probabilities.
            parameters = {name: value for name, value in parameters.items() if name != "top_k"}
            form = {"cases": [i.case for i in items], "case_sizes": [i.case_size for i in items]}
        try:
            response = self._transport.request(
                "POST", self._route, params=parameters, files=files, data=form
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
        for row, item in enumerate(items):
            item.reply, item.row = reply, row
