"""Around every request: the key and the size limit before any body is read, and the metrics."""

import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coinfer.access import presents
from coinfer.errors import CoinferError, TooLarge, Unauthorized
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.responses import error_response

_GUARDED = ("/v1/", "/v2")
_PROBES = ("/v2/health/",)


class Guard:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._metrics = gateway.metrics
        self._key = gateway.settings.api_key
        self._max_bytes = int(gateway.settings.max_megabytes * 1e6)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received = time.perf_counter(), 500, 0

        async def limited_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def observed_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_headers(scope)
            await self._app(scope, limited_receive, observed_send)
        except CoinferError as error:
            await error_response(error)(scope, receive, observed_send)
        finally:
            # The route's template, so that a caller's text never becomes a label.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, status, time.perf_counter() - started)

    def _check_headers(self, scope: Scope) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        guarded = path.startswith(_GUARDED) and not path.startswith(_PROBES)
        if guarded and self._key and not presents(headers.get(b"authorization"), self._key):
            raise Unauthorized(
                "the API key is missing or wrong; send `Authorization: Bearer KEY`, "
                "or pass --api-key"
            )
        self._check_size(int(headers.get(b"content-length", 0)))

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(
                f"the request is over the limit of {self._max_bytes / 1e6:g} MB; "
                "send fewer or smaller images"
            )
