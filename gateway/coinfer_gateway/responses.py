"""JSON replies, and the one place where an error becomes one."""

from typing import Any

import orjson
from starlette.responses import JSONResponse

from coinfer.errors import CoinferError

_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return orjson.dumps(content, option=orjson.OPT_SERIALIZE_NUMPY)


def error_response(error: CoinferError, status: int | None = None) -> Json:
    status = status or error.status
    message = str(error).encode(errors="backslashreplace").decode()
    return Json({"error": message}, status, _HEADERS.get(status))
