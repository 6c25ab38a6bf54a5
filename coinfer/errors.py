"""The one tree of errors. Each message is a single line that names the cause and the fix."""

from collections.abc import Iterable
from typing import ClassVar


class CoinferError(Exception):
    """A failure that is shown to the user as it is, with no traceback."""

    status: ClassVar[int] = 400
    request_id = ""
    """Of the request that a gateway refused."""

    def __init__(self, *args: object, retry_after: float | None = None) -> None:
        super().__init__(*args)
        self.retry_after = retry_after
        """Seconds until the same request may succeed, where that is known."""


class InvalidInput(CoinferError):
    """An option, a folder or a request that cannot be used."""


class Unauthorized(CoinferError):
    """A key or token is missing or wrong."""

    status = 401


class Forbidden(CoinferError):
    """The operator has not allowed this."""

    status = 403


class NotFound(CoinferError):
    """No such client, audit or route."""

    status = 404


class TooLarge(CoinferError):
    """Input past a stated limit."""

    status = 413


class BadImage(CoinferError):
    """Bytes that do not decode to an image."""

    status = 415


class Overloaded(CoinferError):
    """A queue or a query budget is full; the same request may succeed later."""

    status = 429


class Unavailable(CoinferError):
    """The network cannot answer now: no quorum, no aggregator, or a stale rule."""

    status = 503


class DeadlineExceeded(CoinferError):
    """Too few answers came in time."""

    status = 504


class BadFormat(InvalidInput):
    """Stored data that is damaged, or was written by a newer release."""


def error_for_status(status: int, message: str, retry_after: float | None = None) -> CoinferError:
    """Rebuild an error that crossed the wire as an HTTP status and a message."""
    for kind in CoinferError.__subclasses__():
        if kind.status == status:
            return kind(message, retry_after=retry_after)
    return Unavailable(message) if status >= 500 else InvalidInput(message)


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InvalidInput:
    """The error for a rule, recipe or other name that is in no table."""
    return InvalidInput(f"unknown {kind} {name[:60]!r}; choose one of: {', '.join(valid)}")
