"""Requests at and past the gateway's default limits, and the statuses that each may get."""

import base64
import gzip
import io
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import cache

import orjson
from PIL import Image

_MB = 10**6
_INFER = "/v2/models/coinfer/infer"
_FORM = {"content-type": "multipart/form-data; boundary=edge"}
_FILE = b'--edge\r\ncontent-disposition: form-data; name="image"; filename="a"\r\n\r\n'
_END = b"\r\n--edge--\r\n"


@dataclass(frozen=True)
class Case:
    name: str
    body: Callable[[], bytes]
    statuses: tuple[int, ...] = (413,)
    path: str = "/v1/predict"
    headers: dict[str, str] = field(default_factory=dict)
    chunked: bool = False
    at_once: int = 1


@cache
def blank_png(width: int, height: int) -> bytes:
    file = io.BytesIO()
    Image.new("1", (width, height)).save(file, "PNG")
    return file.getvalue()


def json_of(image: bytes, copies: int) -> bytes:
    return orjson.dumps({"images": [base64.b64encode(image).decode()] * copies})


async def in_pieces(body: bytes) -> AsyncIterator[bytes]:
    for start in range(0, len(body), 2**18):
        yield body[start : start + 2**18]


def _many_values() -> bytes:
    return b"[" + b"[]," * (16 * _MB) + b"[]]"


CASES = [
    Case("51 MB", lambda: bytes(51 * _MB)),
    Case("60 MB, chunked", lambda: bytes(60 * _MB), chunked=True),
    Case("257 images", lambda: json_of(blank_png(8, 8), 257)),
    Case("an image of 121 megapixels", lambda: blank_png(11_000, 11_000)),
    Case("256 images of 120 megapixels", lambda: json_of(blank_png(12_000, 10_000), 256)),
    Case("an image of 120 megapixels", lambda: blank_png(12_000, 10_000), (200,)),
    Case("JSON 5,000 deep", lambda: b"[" * 5000 + b"]" * 5000, (400,)),
    Case("JSON of 16 million lists", _many_values),
    Case("the same to /v2", _many_values, path=_INFER),
    Case(
        "gzip that inflates to 200 MB",
        lambda: gzip.compress(bytes(200 * _MB), 1),
        path=_INFER,
        headers={"content-encoding": "gzip"},
    ),
    Case(
        "a form of 49 MB of near boundaries",
        lambda: _FILE + b"\r\n--edg" * (7 * _MB) + _END,
        (400, 415),
        headers=_FORM,
    ),
    Case("a form after 49 MB of line breaks", lambda: b"\r\n" * (24 * _MB), (400,), headers=_FORM),
    Case(
        "24 bodies of 45 MB at once", lambda: bytes(45 * _MB), (415, 429), chunked=True, at_once=24
    ),
]
