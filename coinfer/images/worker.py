"""The process that reads files for `coinfer.images.isolated`, one after another."""

import json
import resource
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from PIL import Image

from coinfer.errors import BadImage

_SPARE_BYTES = 2**28
_BYTES_A_SAMPLE = 40
_READERS = {"DICOM": "coinfer.images.dicom_pixels", "TIFF": "coinfer.images.tiff_pixels"}


def _allow_memory(more: int) -> None:
    """So that a small file cannot unpack to more than its header declares. Linux only."""
    with suppress(ValueError, OSError):
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        _, most = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (used + more, most))


class _File:
    """One file, which is parsed once however many of its frames are asked for."""

    def __init__(self, kind: str, data: bytes) -> None:
        self.kind, self._data = kind, data

    @cached_property
    def _header(self) -> dict[str, Any]:
        return dict(import_module(_READERS[self.kind]).read_header(self._data))

    @cached_property
    def _read_frame(self) -> Callable[[int], tuple[Image.Image, str]]:
        reader = import_module(_READERS[self.kind])
        return reader.frame_reader(self._data)  # type: ignore[no-any-return]

    def read(self, part: str) -> tuple[dict[str, Any], bytes]:
        """The `header`, or the pixels of the frame with this index."""
        import_module(_READERS[self.kind])  # Loading a library must not count against the file.
        spare = _SPARE_BYTES + 4 * len(self._data)
        limits = resource.getrlimit(resource.RLIMIT_AS)
        try:
            _allow_memory(spare)
            header = self._header
            if part == "header":
                return header, b""
            samples = header["width"] * header["height"] * header["channels"]
            _allow_memory(spare + _BYTES_A_SAMPLE * samples)
            picture, depth = self._read_frame(int(part))
            if picture.size != (header["width"], header["height"]):
                raise EOFError
            return {"mode": picture.mode, "depth": depth}, picture.tobytes()
        finally:
            resource.setrlimit(resource.RLIMIT_AS, limits)


def _answer(file: _File, part: str) -> tuple[dict[str, Any], bytes]:
    try:
        return file.read(part)
    except ModuleNotFoundError as error:
        return {"missing": error.name}, b""
    except BadImage as error:
        return {"error": str(error)}, b""
    except Exception:  # The text of a library's error may quote a tag, so none is passed on.
        return {"error": f"the {file.kind} file is damaged or cut short; export it again"}, b""


def _serve_file(parent: "Connection[Any, Any]") -> None:
    """A file's kind and bytes come first, then the parts that are wanted, then an empty message."""
    file = _File(parent.recv_bytes().decode(), parent.recv_bytes())
    while part := parent.recv_bytes().decode():
        reply, pixels = _answer(file, part)
        parent.send_bytes(json.dumps(reply).encode())
        parent.send_bytes(pixels)


def main() -> None:
    # A core dump would hold the file, and so the patient's name.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    parent: Connection[Any, Any] = Connection(sys.stdin.fileno())
    with suppress(EOFError):
        while True:
            _serve_file(parent)


if __name__ == "__main__":
    main()
