"""Around every request: the key and the size limits before any body is read, and the record."""

import asyncio
import logging
from collections.abc import Iterator

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coinfer.errors import CoinferError, TooLarge
from coinfer.federation.fairness import FairPool
from coinfer_gateway.access_log import line_of
from coinfer_gateway.context import CallerLeft, RequestContext
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.responses import error_response
from coinfer_gateway.uploads import MOST_INFLATION

log = logging.getLogger(__name__)

_PROTECTED = ("/v1/", "/v2")
_PROBES = ("/v2/health/",)
_TAKE_LARGE_BODIES = (
    *("/v1/predict", "/v1/compare", "/v2/", "/v1/dashboard/preview"),
    *("/v1/rules/", "/v1/calibration"),
)
_SMALL_BODY = 64 * 1024
"""The limit on other routes. A body this small is never shed to make room for large ones."""
_LARGEST_BODIES = 4
"""How many bodies of the largest size the gateway holds at one time."""


class _Fault(CoinferError):
    status = 500


class AdmissionMiddleware:
    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app = app
        self._settings = settings = gateway.settings
        self._metrics = gateway.metrics
        self._authenticator = gateway.authenticator
        self._log = gateway.access_log
        self._max_bytes = int(settings.max_megabytes * 1e6)
        self._surely_fits = min(self._max_bytes, _SMALL_BODY)
        self._bodies = FairPool(
            _LARGEST_BODIES * self._max_bytes,
            "the gateway is busy with other large requests; try again in a second",
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        context = RequestContext(scope, self._settings)
        needs_key = scope["path"].startswith(_PROTECTED) and not scope["path"].startswith(_PROBES)
        status, error = 0, None

        async def recorded_send(message: Message) -> None:
            nonlocal status
            if "status" in message:
                if self._log:
                    self._log.write(line_of(context, scope, message["status"], error))
                    if needs_key and not error:
                        self._log.check()
                status = message["status"]
                message["headers"] = [*message["headers"], *_id_headers(context)]
            await send(message)

        try:
            if error := await self._serve(context, needs_key, scope, receive, recorded_send):
                if status:
                    status = error.status
                else:
                    await error_response(error)(scope, receive, recorded_send)
        finally:
            # The route's template, so that a caller's text never becomes a label.
            route = getattr(scope.get("route"), "path", "other")
            self._metrics.record(route, status or 500, context.seconds())

    async def _serve(
        self, context: RequestContext, needs_key: bool, scope: Scope, receive: Receive, send: Send
    ) -> CoinferError | None:
        """The error that ended the request, if one did."""
        try:
            if needs_key:
                context.user, is_personal = await self._authenticator.identify(context.headers)
                if is_personal:
                    context.caller = f"user {context.user.name}"
                if self._log:
                    self._log.check()
            receive = self._limited(context, scope["path"], context.headers, receive)
            await self._app(scope, receive, send)
        except CoinferError as error:
            return error.with_traceback(None)
        except ClientDisconnect:
            return CallerLeft("the caller hung up")
        except asyncio.CancelledError:
            if not (context.interruption and (task := asyncio.current_task())) or task.uncancel():
                raise
            return context.interruption
        except Exception:
            log.exception("the request %s failed", context.request_id)
            return _Fault(f"the gateway failed; its log has the cause, under {context.request_id}")
        finally:
            context.close()
        return None

    def _limited(
        self, context: RequestContext, path: str, headers: dict[bytes, bytes], receive: Receive
    ) -> Receive:
        """Only bytes that have arrived are held, so an idle caller takes no room from others."""
        # A length may have thousands of leading zeros, which int() refuses.
        declared = int(headers.get(b"content-length", b"").lstrip(b"0") or 0)
        inflation = MOST_INFLATION if b"content-encoding" in headers else 1
        if declared > self._surely_fits:
            self._check_size(path, declared)
            self._bodies.check(context.lease(self._bodies), declared)
        elif inflation == 1 and b"transfer-encoding" not in headers:
            return receive
        received = 0

        async def limited_receive() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(path, received)
            room = min(received * inflation, self._max_bytes)
            if room > _SMALL_BODY and room > (lease := context.lease(self._bodies)).held:
                self._bodies.hold(lease, room, declared)
            return message

        return limited_receive

    def _check_size(self, path: str, size: int) -> None:
        if size > self._max_bytes:
            raise TooLarge(
                f"the request is over the limit of {self._max_bytes / 1e6:g} MB; "
                "send fewer or smaller images"
            )
        if size > _SMALL_BODY and not path.startswith(_TAKE_LARGE_BODIES):
            raise TooLarge(f"this route takes at most {_SMALL_BODY} bytes; see /docs")


def _id_headers(context: RequestContext) -> Iterator[tuple[bytes, bytes]]:
    yield b"x-request-id", context.request_id.encode()
    if context.result:
        yield b"x-cohort-id", context.result.respondents.cohort_id.encode()
