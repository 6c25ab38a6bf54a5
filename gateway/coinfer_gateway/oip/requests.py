"""An inference request: its JSON, the binary tensor after it, and the images in either."""

import codecs
import math
import zlib
from collections.abc import Mapping
from itertools import chain
from typing import Any, Literal

import numpy as np
import orjson
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from coinfer.core.arrays import Pixels
from coinfer.errors import InvalidInput, TooLarge
from coinfer_gateway.settings import Limits
from coinfer_gateway.uploads import Upload, check_count, check_json_size, from_base64

HEADER_LENGTH = "inference-header-content-length"
_GZIP_OR_DEFLATE = 32 + zlib.MAX_WBITS
_MOST_VALUES = 4_000_000
"""In JSON: 26 images of 224 pixels. Binary tensors are bound only by the size of the body."""
_FORMS = "send one input: BYTES [images] of image files, or UINT8 [images, height, width, 3]"


class _TensorParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None
    binary_data: bool | None = None
    classification: PositiveInt | None = None
    shared_memory_region: None = None


class _Input(BaseModel):
    name: str
    datatype: Literal["BYTES", "UINT8"]
    shape: list[NonNegativeInt] = Field(max_length=4)
    parameters: _TensorParameters | None = None
    data: Any = None


class Output(BaseModel):
    name: str
    parameters: _TensorParameters | None = None


class _Parameters(BaseModel):
    rule: str = ""
    snapshot: str = ""
    binary_data_output: bool = False


class Inference(BaseModel):
    id: str | None = None
    inputs: list[_Input] = Field(min_length=1, max_length=1)
    outputs: list[Output] | None = Field(None, max_length=16)
    parameters: _Parameters | None = None

    @property
    def options(self) -> _Parameters:
        return self.parameters or _Parameters()


def read_inference(
    body: bytes, headers: Mapping[str, str], limits: Limits
) -> tuple[Inference, list[Upload] | Pixels]:
    """The request, and its images as files or as [images, height, width, channels]."""
    if headers.get("content-encoding", "identity") != "identity":
        body = _inflate(body, limits)
    length = headers.get(HEADER_LENGTH, str(len(body)))
    if not length.isdecimal() or len(length) > 18 or int(length) > len(body):
        raise InvalidInput(f"{HEADER_LENGTH} must give the bytes of JSON that start the body")
    text, binary = body[: int(length)], memoryview(body)[int(length) :]
    # A list or an object costs 16 times the memory of a pixel's value.
    if text.count(b"[") + text.count(b"{") > _MOST_VALUES // 16:
        raise TooLarge("the JSON nests too many lists; send the data flat, or in binary")
    check_json_size(text, _MOST_VALUES)
    try:
        inference = Inference.model_validate(orjson.loads(text.removeprefix(codecs.BOM_UTF8)))
    except orjson.JSONDecodeError as error:
        raise InvalidInput(f"the body is not valid JSON ({error.msg}); {_FORMS}") from error
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"])) or "the body"
        raise InvalidInput(f"{place}: {first['msg']}; {_FORMS}") from error
    (tensor,) = inference.inputs
    size = tensor.parameters.binary_data_size if tensor.parameters else None
    if (size or 0) != len(binary):
        raise InvalidInput(f"{len(binary)} bytes follow the JSON; say so in binary_data_size")
    read = _files if tensor.datatype == "BYTES" else _pixels
    return inference, read(tensor, None if size is None else binary, limits)


def _inflate(body: bytes, limits: Limits) -> bytes:
    most = int(limits.max_megabytes * 1e6)
    try:
        body = zlib.decompressobj(_GZIP_OR_DEFLATE).decompress(body, most + 1)
    except zlib.error as error:
        raise InvalidInput("the body is neither gzip nor deflate; send it uncompressed") from error
    if len(body) > most:
        raise TooLarge(f"the body inflates past {limits.max_megabytes:g} MB; send fewer images")
    return body


def _misfit(tensor: _Input) -> InvalidInput:
    return InvalidInput(f"the data is not {tensor.datatype} of shape {tensor.shape}; {_FORMS}")


def _flat(tensor: _Input) -> list[Any]:
    """The protocol allows JSON data both flat and nested."""
    data = tensor.data
    for _ in tensor.shape:
        if isinstance(data, list) and all(isinstance(row, list) for row in data):
            data = list(chain.from_iterable(data))
    if not isinstance(data, list) or len(data) != math.prod(tensor.shape):
        raise _misfit(tensor)
    return data


def _files(tensor: _Input, binary: memoryview | None, limits: Limits) -> list[Upload]:
    count = math.prod(tensor.shape)
    check_count(count, limits.max_images)
    if binary is None:
        return [from_base64(f"image {row}", text) for row, text in enumerate(_flat(tensor))]
    files = []
    for row in range(count):
        end = 4 + int.from_bytes(binary[:4], "little")
        if end > len(binary):
            raise _misfit(tensor)
        files.append(Upload(f"image {row}", bytes(binary[4:end])))
        binary = binary[end:]
    if binary:
        raise _misfit(tensor)
    return files


def _pixels(tensor: _Input, binary: memoryview | None, limits: Limits) -> Pixels:
    shape = [1, *tensor.shape] if len(tensor.shape) == 3 else tensor.shape
    if len(shape) != 4 or shape[3] not in (1, 3, 4) or 0 in shape:
        raise InvalidInput(f"the shape {tensor.shape} is not that of images; {_FORMS}")
    check_count(shape[0], limits.max_images)
    if shape[1] * shape[2] > limits.max_megapixels * 1e6:
        raise TooLarge(f"the limit is {limits.max_megapixels:g} megapixels; scale the image down")
    try:
        values = bytes(_flat(tensor)) if binary is None else binary
        return np.frombuffer(values, np.uint8).reshape(shape)
    except (TypeError, ValueError) as error:
        raise _misfit(tensor) from error
