"""The one place where errors become gRPC statuses, and back."""

import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NoReturn, Protocol, TypeVar

import grpc
from grpc import StatusCode

from coinfer.errors import CoinferError, DeadlineExceeded, Unavailable, error_for_status
from coinfer.transport.metrics import Metrics
from coinfer.v1.common_pb2 import Failure

Context = grpc.aio.ServicerContext[Any, Any]

current_call: ContextVar[Context] = ContextVar("current_call")
"""Within a `unary` method."""

_STATUS_KEY, _RETRY_KEY = "coinfer-status", "coinfer-retry-after"
_CODES = {
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    429: StatusCode.RESOURCE_EXHAUSTED,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}
CALLER_LEFT = 499


async def abort(context: Context, error: CoinferError) -> NoReturn:
    code = _CODES.get(error.status, StatusCode.INVALID_ARGUMENT)
    trailers = {_STATUS_KEY: error.status, _RETRY_KEY: math.ceil(error.retry_after or 0)}
    await context.abort(code, str(error), tuple((key, str(n)) for key, n in trailers.items()))


def pack_failure(error: CoinferError) -> Failure:
    return Failure(
        status=error.status, message=str(error), retry_after_seconds=error.retry_after or 0
    )


def unpack_failure(failure: Failure, longest: int | None = None) -> CoinferError:
    wait = failure.retry_after_seconds if 0 < failure.retry_after_seconds < 1e9 else None
    return error_for_status(failure.status, failure.message[:longest], wait)


def from_rpc(error: grpc.aio.AioRpcError, peer: str, explain: bool = False) -> CoinferError:
    """The error that `peer` raised, or else that it could not be heard.

    `explain` adds gRPC's own reason, which is for an operator's log and not for a user's reply.
    """
    numbers = {
        key: int(text)
        for key, text in tuple(error.trailing_metadata() or ())
        if isinstance(text, str) and len(text) < 10 and text.isdecimal()
    }
    if status := numbers.get(_STATUS_KEY):
        return error_for_status(status, error.details() or "", numbers.get(_RETRY_KEY) or None)
    if error.code() == StatusCode.DEADLINE_EXCEEDED:
        return DeadlineExceeded(f"{peer} did not answer in time; try again")
    reason = (error.details() or "").rpartition("last error: ")[2][:300]
    peer += f" ({reason!r})" if explain and reason else ""
    return Unavailable(f"cannot reach {peer}; check that it runs, and its address and TLS options")


class _Measured(Protocol):
    metrics: Metrics


_Servicer = TypeVar("_Servicer", bound=_Measured)
_Request = TypeVar("_Request")
_Response = TypeVar("_Response")


def unary(
    method: Callable[[_Servicer, _Request], Awaitable[_Response]],
) -> Callable[[_Servicer, _Request, Context], Awaitable[_Response]]:
    """Make a servicer's method a handler that counts its calls and translates its errors."""

    @wraps(method)
    async def handler(servicer: _Servicer, request: _Request, context: Context) -> _Response:
        started, status = time.perf_counter(), CALLER_LEFT
        current_call.set(context)
        try:
            response = await method(servicer, request)
            status = 200
            return response
        except CoinferError as error:
            status = error.status
            await abort(context, error)
        except Exception:
            status = 500
            raise
        finally:
            servicer.metrics.record(method.__name__, status, time.perf_counter() - started)

    return handler
