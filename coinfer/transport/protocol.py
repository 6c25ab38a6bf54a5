"""The version of the wire. Services of two versions refuse each other."""

from coinfer.errors import InvalidInput
from coinfer.transport.failures import Context

PROTOCOL = 4
"""Raise this with any change that a service of the version before would misread."""
PROTOCOL_HEADER = "coinfer-protocol", str(PROTOCOL)
TASK_HEADER = "coinfer-task-bin"


def header(context: Context, name: str) -> str:
    """A header of the call as text, or "" if it is absent."""
    value: str | bytes = dict(tuple(context.invocation_metadata() or ())).get(name, "")
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def check_protocol(version: int, peer: str, own: str = "this service") -> None:
    """Protocol 1 states no version, and so gives 0."""
    if version != PROTOCOL:
        raise InvalidInput(
            f"{peer} speaks protocol {version or 1}, and {own} speaks protocol {PROTOCOL}; "
            "run the same release of coinfer on both"
        )


def check_caller(context: Context, own: str) -> None:
    stated = header(context, PROTOCOL_HEADER[0])[:9]
    check_protocol(int(stated) if stated.isdecimal() else 0, "the caller", own)
