"""Holding a calibration's inputs and answers, from when they are asked until it is installed."""

import secrets
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from coinfer.core.arrays import bytes_in, concatenated, rows_of
from coinfer.core.decisions import Codes
from coinfer.decisions.calibration_set import CalibrationSet

MOST_BYTES = 256 * 10**6
_IDLE_SECONDS = 600
"""What no calibration claims is forgotten so long after the last batch."""
_PART_BYTES = 8


class Recorder:
    """Any thread may call any method."""

    def __init__(self) -> None:
        self._parts: dict[str, CalibrationSet] = {}
        self._bytes, self._last = 0, 0.0
        self._lock = threading.Lock()

    def hold(self, part: CalibrationSet) -> Codes | None:
        """A receipt for each image, [images, 12], or None if there is no room."""
        key, size = secrets.token_bytes(_PART_BYTES), bytes_in(part.tensors)
        with self._lock:
            if self._bytes + size > MOST_BYTES:
                return None
            # A view would keep the whole batch alive, with other users' images.
            copies = {name: array.copy() for name, array in part.tensors.items()}
            self._parts[key.hex()] = replace(part, tensors=copies)
            self._bytes, self._last = self._bytes + size, time.monotonic()
        receipts = b"".join(key + row.to_bytes(4) for row in range(part.images))
        return np.frombuffer(receipts, np.uint8).reshape(part.images, -1)

    def claim(self, receipts: Sequence[str]) -> CalibrationSet | None:
        """The images of these receipts, if all are held here and had the same clients."""
        cut = 2 * _PART_BYTES
        with self._lock:
            keys = {receipt[:cut] for receipt in receipts}
            if not keys <= self._parts.keys():
                return None
            parts = {key: self._parts.pop(key) for key in keys}
            self._bytes -= sum(bytes_in(part.tensors) for part in parts.values())
        forms = [
            (part.members, part.encoder, {name: x.shape[1:] for name, x in part.tensors.items()})
            for part in parts.values()
        ]
        runs = [
            (parts[key], np.array([int(receipt[cut:], 16) for receipt in run]))
            for key, run in groupby(receipts, lambda receipt: receipt[:cut])
        ]
        if forms.count(forms[0]) < len(forms) or any(rows.max() >= p.images for p, rows in runs):
            return None
        tensors = concatenated([rows_of(part.tensors, rows) for part, rows in runs])
        return replace(runs[0][0], tensors=tensors)

    def forget_unclaimed(self) -> None:
        with self._lock:
            if time.monotonic() - self._last > _IDLE_SECONDS:
                self._parts, self._bytes = {}, 0
