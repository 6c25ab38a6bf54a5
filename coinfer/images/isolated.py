"""Images that are read in another process, `worker`: DICOM, and TIFF that Pillow cannot read.

The decoder for lossless JPEG aborts on some damaged files, a small file can unpack to any size,
and the libraries' warnings quote tags. None of that may reach a gateway or its log.
"""

import atexit
import json
import os
import subprocess
import sys
from collections import deque
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, BinaryIO

from PIL import Image

from coinfer.errors import BadImage
from coinfer.images.lazy import ORIENTATION, LazyImage

_SECONDS = 60
_DICOM_HEADER_BYTES = 2**20
"""Enough for the tags of nearly any file."""


class IsolatedImage(LazyImage):
    """A DICOM file's first frame as a viewer shows it, or a TIFF file's first full-size plane."""

    format: str

    def __init__(self, file: BinaryIO, kind: str) -> None:
        header = _header(file, kind)
        super().__init__(header["width"], header["height"])
        self._file, self.format = file, kind
        self.n_frames, self.channels = header["frames"], header["channels"]
        self.patient: str = header.get("patient", "")
        """The patient's id. Where that is blank, the study stands for the patient."""
        if "orientation" in header:
            self.getexif()[ORIENTATION] = header["orientation"]
        if header.get("profile"):
            self.info["icc_profile"] = bytes.fromhex(header["profile"])

    def read(self) -> tuple[Image.Image, str]:
        self._file.seek(0)
        reply, pixels = _ask(self.format, "pixels", self._file.read())
        return Image.frombytes(reply["mode"], self.size, pixels), reply["depth"]


def _header(file: BinaryIO, kind: str) -> dict[str, Any]:
    file.seek(0)
    if kind == "DICOM":
        try:
            return _ask(kind, "header", file.read(_DICOM_HEADER_BYTES))[0]
        except BadImage:
            if not file.read(1):
                raise
            file.seek(0)
    return _ask(kind, "header", file.read())[0]


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "coinfer.images.worker"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ
                | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
                | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def end(self) -> None:
        self.connection.close()
        self.process.kill()
        self.process.wait()


_idle: deque[_Worker] = deque()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_idle.clear)


@atexit.register
def _end_workers() -> None:
    while _idle:
        _idle.pop().end()


def _take_worker() -> _Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).process.poll() is not None:
            worker.end()
        return worker
    return _Worker()


def _ask(kind: str, part: str, data: bytes) -> tuple[dict[str, Any], bytes]:
    """The `header` or the `pixels` of a file of this kind, `DICOM` or `TIFF`."""
    worker = _take_worker()
    try:
        worker.connection.send_bytes(f"{kind} {part}".encode())
        worker.connection.send_bytes(data)
        if not worker.connection.poll(_SECONDS):
            raise TimeoutError
        reply, pixels = json.loads(worker.connection.recv_bytes()), worker.connection.recv_bytes()
    except (OSError, EOFError) as error:
        worker.end()
        raise BadImage(
            f"the {kind} file is damaged (its decoder failed); export it again"
        ) from error
    _idle.append(worker)
    if "missing" in reply:
        raise ModuleNotFoundError(f"No module named {reply['missing']!r}", name=reply["missing"])
    if "error" in reply:
        raise BadImage(reply["error"])
    return reply, pixels
