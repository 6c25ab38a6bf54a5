"""Around every request: the key and the size limits before any body is read, and the metrics."""

import time

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coinfer.errors import CoinferError, Overloaded, TooLarge, Unauthorized
from coinfer.transport.access import presents
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.origins import origin_check
from coinfer_gateway.responses import error_response

_CALLER_LEFT = 499
_GUARDED = ("/v1/", "/v2")
_PROBES = ("/v2/health/",)
_TAKE_LARGE_BODIES = ("/v1/predict", "/v1/compare", "/v1/rules/", "/v2/")
_SMALL_BODY = 64 * 1024
"""The limit on other routes. A body this small is never shed to make room for large ones."""
_LARGEST_BODIES = 4
"""How many bodies of the largest size the gateway holds at one time."""
_MOST_INFLATION = 1032
"""Deflate's best ratio. A compressed body takes room for what it may become."""


class Guard:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._metrics = gateway.metrics
        self._key = gateway.settings.api_key
        self._check_origin = origin_check(gateway.settings.allowed_hosts)
        self._max_bytes = int(gateway.settings.max_megabytes * 1e6)
        self._surely_fits = min(self._max_bytes, _SMALL_BODY)
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status, received, held = time.perf_counter(), 500, 0, 0
        headers = dict(scope["headers"])
        inflation = _MOST_INFLATION if b"content-encoding" in headers else 1

        async def limited_receive() -> Message:
            nonlocal received, held
            message = await receive()
            received += len(message.get("body", b""))
            room = min(received * inflation, self._max_bytes)
            if received > self._surely_fits or room > _SMALL_BODY:
                self._check_size(scope["path"], received, room - held)
            self._held += room - held
            held = room
            return message

        async def observed_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            self._check_headers(scope["path"], headers)
            await self._app(scope, limited_receive, observed_send)
        except CoinferError as error:
            await error_response(error)(scope, receive, observed_send)
        except ClientDisconnect:
            status = _CALLER_LEFT
        finally:
            self._held -= held
            # The route's template, so that a caller's text never becomes a label.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, status, time.perf_counter() - started)

    def _check_headers(self, path: str, headers: dict[bytes, bytes]) -> None:
        if path.startswith(_GUARDED) and not path.startswith(_PROBES):
            if not self._key:
                self._check_origin(headers.get(b"host", b""), headers.get(b"origin"))
            elif not presents(headers.get(b"authorization"), self._key):
                raise Unauthorized(
                    "the API key is missing or wrong; send `Authorization: Bearer KEY`, "
                    "or pass --api-key"
                )
        # A length may have thousands of leading zeros, which int() refuses.
        declared = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
        if declared > self._surely_fits:
            self._check_size(path, declared, declared)

    def _check_size(self, path: str, size: int, more: int) -> None:
        """Only bytes that have arrived are held, so an idle caller takes no room from others."""
        if size > self._max_bytes:
            raise TooLarge(
                f"the request is over the limit of {self._max_bytes / 1e6:g} MB; "
                "send fewer or smaller images"
            )
        if size > _SMALL_BODY and not path.startswith(_TAKE_LARGE_BODIES):
            raise TooLarge(f"this route takes at most {_SMALL_BODY} bytes; see /docs")
        if self._held + more > _LARGEST_BODIES * self._max_bytes:
            raise Overloaded("the gateway is busy with other large requests; try again in a second")
