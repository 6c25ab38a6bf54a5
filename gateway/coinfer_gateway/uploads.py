"""The images in a request body: multipart files, JSON with base64, or one raw image."""

import base64
import re
from dataclasses import dataclass
from typing import Any

import orjson
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from coinfer.core.arrays import Pixels
from coinfer.errors import BadImage, InvalidInput, TooLarge
from coinfer.images.decoding import encode_png, open_image

MOST_INFLATION = 1032
"""Deflate's best ratio. A compressed body counts as what it may become."""
_FORMS = 'send files with `curl -F image=@cat.png`, a raw image, or JSON {"images": [base64]}'
# No image format starts this way. The content type is no guide: curl calls any body a form.
_JSON_START = re.compile(rb"(\xef\xbb\xbf)?\s{0,1024}(?=['\"]?[{\[])")
_DATA_URL = re.compile(r"data:[^,]{0,100},")
_URL_SAFE = str.maketrans("-_", "+/", " \r\n=")
_VALUES_FOR_AN_IMAGE, _OTHER_VALUES = 4, 10_000
_MOST_FIELDS = 1000
_FEED_BYTES = 2**20

Fields = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    """How an error message refers to it."""
    data: bytes


def as_uploads(pixels: Pixels) -> list[Upload]:
    """From [images, height, width, channels]."""
    images = pixels[..., 0] if pixels.shape[3] == 1 else pixels
    return [Upload(f"image {row}", encode_png(image)) for row, image in enumerate(images)]


def check_count(images: int, max_images: int) -> None:
    if not images:
        raise InvalidInput(f"the request holds no image; {_FORMS}")
    if images > max_images:
        raise TooLarge(f"a request may hold {max_images} images; send them in several")


def check_json_size(body: bytes, most_values: int) -> None:
    """Parsed, `[[],[],…]` takes 25 times its bytes, so the values are counted first."""
    if len(body) > most_values and sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"the JSON holds over {most_values} values; send fewer images, as base64")


def read_body(body: bytes, content_type: str, max_images: int) -> tuple[list[Upload], Fields]:
    """The images, and whatever else a form or a JSON object holds."""
    kind = content_type.lower()
    if kind.startswith("multipart/form-data"):
        return _from_form(body, content_type, max_images)
    check_count(bool(body), max_images)
    start = _JSON_START.match(body)
    if start or ("json" in kind and not _is_image(body)):
        check_json_size(body, _VALUES_FOR_AN_IMAGE * max_images + _OTHER_VALUES)
        return _from_json(memoryview(body)[start.end() if start else 0 :], max_images)
    return [Upload("the request body", body)], {}


def _is_image(body: bytes) -> bool:
    try:
        open_image(body)
    except BadImage:
        return False
    return True


class _Form:
    """The parser's callbacks. Starlette's would run on the event loop, and put images on disk."""

    def __init__(self, max_images: int) -> None:
        self.files: list[Upload] = []
        self.fields: list[tuple[str, str]] = []
        self.ended = False
        self._max_images = max_images
        self._header = self._value = self._disposition = b""
        self._chunks: list[bytes] = []

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = self._value
        self._header = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._chunks.append(data[start:end])

    def on_part_end(self) -> None:
        options, data = parse_options_header(self._disposition)[1], b"".join(self._chunks)
        self._disposition, self._chunks = b"", []
        if (name := options.get(b"filename")) is not None:
            self.files.append(Upload(repr(name.decode(errors="replace")[:100]), data))
            check_count(len(self.files), self._max_images)
        elif b"\0" in data:
            raise InvalidInput(f"a part of the form is binary but has no file name; {_FORMS}")
        elif len(self.fields) == _MOST_FIELDS or len(data) > _FEED_BYTES:
            raise InvalidInput(f"the form has too much text; {_FORMS}")
        else:
            key = options.get(b"name", b"").decode(errors="replace")
            self.fields.append((key, data.decode(errors="replace")))

    def on_end(self) -> None:
        self.ended = True


def _from_form(body: bytes, content_type: str, max_images: int) -> tuple[list[Upload], Fields]:
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise InvalidInput(f"the form's content type names no boundary; {_FORMS}")
    form = _Form(max_images)
    callbacks: Any = {name: getattr(form, name) for name in vars(_Form) if name.startswith("on_")}
    try:
        parser = MultipartParser(boundary, callbacks)
        for start in range(0, len(body), _FEED_BYTES):
            parser.write(body[start : start + _FEED_BYTES])
    except FormParserError as error:
        raise InvalidInput(f"the form cannot be read ({str(error)[:100]}); {_FORMS}") from error
    if not form.ended:
        raise InvalidInput("the form is cut short: it has no closing boundary; send it again")
    check_count(len(form.files), max_images)
    fields: dict[str, list[str]] = {}
    for key, text in form.fields:
        fields.setdefault(key, []).append(text)
    return form.files, {key: each[0] if len(each) == 1 else each for key, each in fields.items()}


def _from_json(body: memoryview, max_images: int) -> tuple[list[Upload], Fields]:
    try:
        content = orjson.loads(body)
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"the body is not valid JSON ({error.msg}); {_FORMS}") from error
    images = content.pop("images", None) if isinstance(content, dict) else None
    if not isinstance(images, list):
        raise InvalidInput(f'the JSON has no list "images"; {_FORMS}')
    check_count(len(images), max_images)
    return [from_base64(f"images[{row}]", text) for row, text in enumerate(images)], content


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
