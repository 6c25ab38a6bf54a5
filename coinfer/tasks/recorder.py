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
_IDLE_SECONDS, _LONGEST_SECONDS = 600, 7200
"""What no calibration claims is forgotten so long after the last batch, or after its own."""
_PART_BYTES = 8


class Recorder:
    """Any thread may call any method."""

    def __init__(self) -> None:
        self._parts: dict[str, CalibrationSet] = {}
        """The oldest first."""
        self._times: dict[str, float] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def hold(self, part: CalibrationSet) -> Codes:
        """A receipt for each image, [images, 12]. The oldest images make room for it."""
        key, size = secrets.token_bytes(_PART_BYTES), bytes_in(part.tensors)
        with self._lock:
            while self._parts and self._bytes + size > MOST_BYTES:
                self._take(next(iter(self._parts)))
            # A view would keep the whole batch alive, with other users' images.
            copies = {name: array.copy() for name, array in part.tensors.items()}
            self._parts[key.hex()] = replace(part, tensors=copies)
            self._bytes, self._times[key.hex()] = self._bytes + size, time.monotonic()
        receipts = b"".join(key + row.to_bytes(4) for row in range(part.images))
        return np.frombuffer(receipts, np.uint8).reshape(part.images, -1)

    def claim(self, receipts: Sequence[str]) -> CalibrationSet | None:
        """The images of these receipts, if all are held here and had the same clients."""
        cut = 2 * _PART_BYTES
        with self._lock:
            keys = {receipt[:cut] for receipt in receipts}
            parts = {key: self._take(key) for key in keys & self._parts.keys()}
        if len(parts) < len(keys):
            return None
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

    def forget_unclaimed(self, at_once: bool = False) -> None:
        with self._lock:
            ages = {key: time.monotonic() - held for key, held in self._times.items()}
            is_idle = at_once or min(ages.values(), default=0) > _IDLE_SECONDS
            for key, age in ages.items():
                if is_idle or age > _LONGEST_SECONDS:
                    self._take(key)

    def _take(self, key: str) -> CalibrationSet:
        part, _ = self._parts.pop(key), self._times.pop(key)
        self._bytes -= bytes_in(part.tensors)
        return part
