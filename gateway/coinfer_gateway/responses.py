"""JSON replies, and the one place where an error becomes one."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson
from starlette.responses import JSONResponse, Response, StreamingResponse

from coinfer.errors import CoinferError

CHUNK_VALUES = 20_000
"""So many numbers become text in a few milliseconds. A larger reply is written in pieces."""
_PIECE_BYTES = 2**18


def dumps(content: Any) -> bytes:
    return orjson.dumps(content, default=_as_list, option=orjson.OPT_SERIALIZE_NUMPY)


def _as_list(value: Any) -> list[Any]:
    return [item for chunk in value for item in chunk]


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return dumps(content)


def row_chunks(rows: int, values_each: int) -> Iterator[slice]:
    step = max(1, CHUNK_VALUES // max(1, values_each))
    return (slice(start, start + step) for start in range(0, rows, step))


def json_response(content: dict[str, Any], values: int) -> Response:
    """An iterator in `content` yields the chunks of one list. `values` is about how many it has."""
    if values <= CHUNK_VALUES:
        return Json(content)
    # Starlette runs the iterator in a thread, and no faster than the caller reads.
    return StreamingResponse(json_pieces(content), media_type="application/json")


def json_pieces(content: dict[str, Any]) -> Iterator[bytes]:
    piece = bytearray()
    for token in _tokens(content):
        piece += token
        if len(piece) >= _PIECE_BYTES:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _tokens(value: Any) -> Iterator[bytes]:
    if isinstance(value, np.ndarray):
        value = map(value.__getitem__, row_chunks(len(value), value[0].size))
    if isinstance(value, Iterator):
        yield b"["
        for position, chunk in enumerate(value):
            yield b"," * bool(position) + dumps(chunk)[1:-1]
        yield b"]"
    elif isinstance(value, dict):
        yield b"{"
        for position, (key, item) in enumerate(value.items()):
            yield b"," * bool(position) + dumps(key) + b":"
            yield from _tokens(item)
        yield b"}"
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        for position, item in enumerate(value):
            yield b"," if position else b"["
            yield from _tokens(item)
        yield b"]"
    else:
        yield dumps(value)


def error_response(error: CoinferError, status: int | None = None) -> Json:
    status = status or error.status
    headers = {"www-authenticate": "Bearer"} if status == 401 else {}
    if status in (429, 503):
        headers["retry-after"] = str(math.ceil(error.retry_after or 1))
    message = str(error).encode(errors="backslashreplace").decode()
    return Json({"error": message}, status, headers)
