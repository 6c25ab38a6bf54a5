"""Keeping tags out of the log. DICOM libraries quote them in their messages and exceptions."""

import logging
import threading
import time
import traceback
import warnings
from functools import lru_cache
from pathlib import Path

from coinfer.errors import CoinferError

log = logging.getLogger(__name__)


def silence_libraries() -> None:
    for name in ("pydicom", "pynetdicom", "highdicom"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore")
    threading.excepthook = lambda failure: log.error("%s", describe(failure.exc_value))


def warn(message: str) -> None:
    """Once a minute, for what may be tried again at once."""
    _warn_once(message, time.monotonic() // 60)


@lru_cache(256)
def _warn_once(message: str, minute: float) -> None:
    log.warning("%s", message)


def describe(error: BaseException | None) -> str:
    """Our own errors as they are, and others by their kind and place."""
    if isinstance(error, CoinferError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check the disk of --state"
    frames = traceback.extract_tb(error.__traceback__ if error else None)[-3:]
    places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    return f"an unexpected {type(error).__name__} at {places}"
