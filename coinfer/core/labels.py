"""Classes are matched by name, however each site spells it."""

import unicodedata
from collections.abc import Iterable

import numpy as np

from coinfer.core.arrays import Integers


def label_key(label: str) -> str:
    """The form in which two labels are compared: `Café ` on macOS equals `café` on Linux."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", label).casefold()).strip()


def tidy_label(label: str) -> str:
    """The form in which a label is shown: the owner's spelling, composed and trimmed."""
    return unicodedata.normalize("NFC", label).strip()


class LabelSpace:
    """The classes that some labels name, in one order and each in its first spelling."""

    def __init__(self, labels: Iterable[str]) -> None:
        keys = {label: label_key(label) for label in dict.fromkeys(labels)}
        spellings = {key: label for label, key in reversed(keys.items())}
        self._by_key = {key: position for position, key in enumerate(sorted(spellings))}
        self._by_label = {label: self._by_key[key] for label, key in keys.items()}
        self.labels = tuple(tidy_label(spellings[key]) for key in self._by_key)

    def positions(self, labels: Iterable[str]) -> Integers:
        """Each label's position in `self.labels`, or -1."""
        known, by_key = self._by_label, self._by_key
        return np.array(
            [known[x] if x in known else by_key.get(label_key(x), -1) for x in labels], np.intp
        )
