"""Images that are read in another process, `worker`: DICOM, and TIFF stacks or rare TIFF.

The decoder for lossless JPEG aborts on some damaged files, a small file can unpack to any size,
and the libraries' warnings quote tags. None of that may reach a gateway or its log.
"""

import atexit
import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from multiprocessing import Pipe
from typing import Any, BinaryIO

from PIL import Image

from coinfer.errors import BadImage
from coinfer.images.lazy import LazyImage

_SECONDS = 60
_DICOM_HEADER_BYTES = (2**15, 2**20)
"""Enough for the tags of most files, and of nearly any."""


class IsolatedImage(LazyImage):
    """A DICOM or TIFF file's first frame, as a viewer shows it."""

    format: str

    def __init__(self, file: BinaryIO, kind: str) -> None:
        header = _header(file, kind)
        super().__init__(header["width"], header["height"])
        self._file, self.format = file, kind
        self.n_frames, self.channels = header["frames"], header["channels"]
        self.patient: str = header.get("patient", "")
        """The patient's id. Where that is blank, the study stands for the patient."""
        self.study: str = header.get("study", "")
        """The StudyInstanceUID, or blank."""

    def read(self) -> tuple[Image.Image, str]:
        with closing(self.frames([0])) as frames:
            return next(frames).read()

    def frames(self, indices: Iterable[int]) -> Generator[LazyImage]:
        """The frames at `indices`. One worker holds the file until the generator ends."""
        self._file.seek(0)
        with closing(_Reading(self.format, self._file.read())) as reading:
            for index in indices:
                reply, pixels = reading.ask(str(index))
                yield _Frame(Image.frombytes(reply["mode"], self.size, pixels), reply["depth"])


class _Frame(LazyImage):
    def __init__(self, picture: Image.Image, depth: str) -> None:
        super().__init__(*picture.size)
        self._picture, self.depth = picture, depth
        self.load()

    def read(self) -> tuple[Image.Image, str]:
        return self._picture, self.depth


def _header(file: BinaryIO, kind: str) -> dict[str, Any]:
    for size in _DICOM_HEADER_BYTES if kind == "DICOM" else ():
        file.seek(0)
        try:
            return _ask_header(kind, file.read(size))
        except BadImage:
            if not file.read(1):
                raise
    file.seek(0)
    return _ask_header(kind, file.read())


def _ask_header(kind: str, data: bytes) -> dict[str, Any]:
    with closing(_Reading(kind, data)) as reading:
        return reading.ask("header")[0]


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


class _Reading:
    """A worker that holds one file of this kind, `DICOM` or `TIFF`, until it is closed."""

    def __init__(self, kind: str, data: bytes) -> None:
        self._kind, self._worker = kind, _take_worker()
        self._unsent = [kind.encode(), data]
        self._is_in_step = False
        """Whether the worker has the file and owes no reply, so that it can serve another."""

    def ask(self, part: str) -> tuple[dict[str, Any], bytes]:
        """The `header`, or the pixels of the frame with this index."""
        connection, self._is_in_step = self._worker.connection, False
        try:
            while self._unsent:
                connection.send_bytes(self._unsent.pop(0))
            connection.send_bytes(part.encode())
            if not connection.poll(_SECONDS):
                raise TimeoutError
            reply, pixels = json.loads(connection.recv_bytes()), connection.recv_bytes()
        except (OSError, EOFError) as error:
            raise BadImage(
                f"the {self._kind} file is damaged (its decoder failed); export it again"
            ) from error
        self._is_in_step = True
        if missing := reply.get("missing"):
            raise ModuleNotFoundError(f"No module named {missing!r}", name=missing)
        if "error" in reply:
            raise BadImage(reply["error"])
        return reply, pixels

    def close(self) -> None:
        if self._is_in_step:
            with suppress(OSError):
                self._worker.connection.send_bytes(b"")
                _idle.append(self._worker)
                return
        self._worker.end()
