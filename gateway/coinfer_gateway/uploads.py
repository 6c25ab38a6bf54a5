"""The images in a request body: multipart files, JSON with base64, or one raw image."""

import base64
import re
from dataclasses import dataclass

import orjson
from python_multipart.multipart import parse_options_header
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request

from coinfer.errors import InvalidInput, TooLarge

_FORMS = 'send files with `curl -F image=@cat.png`, a raw image, or JSON {"images": [base64]}'
# No image format starts this way. The content type is no guide: curl calls any body a form.
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,1024}(?=[{\[])")
_DATA_URL = re.compile(r"data:[^,]{0,100},")
_URL_SAFE = str.maketrans("-_", "+/", " \r\n=")
_VALUES_FOR_AN_IMAGE, _OTHER_VALUES = 4, 10_000


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    """How an error message refers to it."""
    data: bytes


def check_count(images: int, max_images: int) -> None:
    if not images:
        raise InvalidInput(f"the request holds no image; {_FORMS}")
    if images > max_images:
        raise TooLarge(f"a request may hold {max_images} images; send them in several")


def check_json_size(body: bytes, most_values: int) -> None:
    """Parsed, `[[],[],…]` takes 25 times its bytes, so the values are counted first."""
    if len(body) > most_values and sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"the JSON holds over {most_values} values; send fewer images, as base64")


async def read_uploads(request: Request, max_images: int) -> list[Upload]:
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _from_form(request, max_images)
    body = await request.body()
    if start := _JSON_START.match(body):
        check_json_size(body, _VALUES_FOR_AN_IMAGE * max_images + _OTHER_VALUES)
        return _from_json(memoryview(body)[start.end() :], max_images)
    check_count(bool(body), max_images)
    return [Upload("the request body", body)]


async def _from_form(request: Request, max_images: int) -> list[Upload]:
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary")
    # The parser would drop an unfinished last part without a word.
    if boundary and (await request.body()).rfind(b"--%b--" % boundary) < 0:
        raise InvalidInput("the form is cut short: it has no closing boundary; send it again")
    try:
        async with request.form(max_files=max_images) as form:
            files = [file for _, file in form.multi_items() if isinstance(file, UploadFile)]
            if any(isinstance(value, str) and "\0" in value for _, value in form.multi_items()):
                raise InvalidInput(f"a part of the form is binary but has no file name; {_FORMS}")
            check_count(len(files), max_images)
            return [Upload(repr((file.filename or "")[:100]), await file.read()) for file in files]
    except HTTPException as error:
        if error.detail.startswith("Too many files"):
            check_count(max_images + 1, max_images)
        raise InvalidInput(f"the form cannot be read ({error.detail}); {_FORMS}") from error


def _from_json(body: memoryview, max_images: int) -> list[Upload]:
    try:
        content = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"the body is not valid JSON ({error.msg}); {_FORMS}") from error
    images = content.get("images") if isinstance(content, dict) else None
    if not isinstance(images, list):
        raise InvalidInput(f'the JSON has no list "images"; {_FORMS}')
    check_count(len(images), max_images)
    return [from_base64(f"images[{row}]", text) for row, text in enumerate(images)]


def from_base64(name: str, text: object) -> Upload:
    """Either alphabet, with or without padding, line breaks or a `data:` prefix."""
    try:
        if not (isinstance(text, str) and text.isascii()):
            raise ValueError(name)
        prefix = _DATA_URL.match(text)
        digits = text[prefix.end() if prefix else 0 :].translate(_URL_SAFE)
        return Upload(name, base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True))
    except ValueError as error:
        raise InvalidInput(f"{name} is not base64 text; encode the image file's bytes") from error
