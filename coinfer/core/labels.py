"""Classes are matched by name, however each site spells it."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

from coinfer.core.arrays import Integers

_SEPARATORS = re.compile(r"(?<=\w)[\s_.-]+(?=[^\W\d])|(?<=[^\W\d])[\s_.-]+(?=\w)")
_LONG_WORD = re.compile(r"[a-z]{6,30}")
_MOST_FOR_TYPOS = 2000
"""Among more labels than this, only separators, accents and plurals are looked for."""


def label_key(label: str) -> str:
    """The form in which two labels are compared: `Café ` on macOS equals `café` on Linux."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", label).casefold()).strip()


def tidy_label(label: str) -> str:
    """The form in which a label is shown: the owner's spelling, composed and trimmed."""
    return unicodedata.normalize("NFC", label).strip()


def listed(labels: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join(map(repr, labels[:5])) + f" and {len(labels) - 5} more" * (len(labels) > 5)


def column_key(name: str) -> str:
    """`File Name`, `file_name` and `fileName` are one name."""
    return re.sub(r"[\W_]+", "", label_key(name))


class LabelSpace:
    """The classes that some labels name, in one order and each in its first spelling."""

    def __init__(self, labels: Iterable[str]) -> None:
        keys = {label: label_key(label) for label in dict.fromkeys(labels)}
        spellings = {key: label for label, key in reversed(keys.items())}
        self._by_key = {key: position for position, key in enumerate(sorted(spellings))}
        self._by_label = {label: self._by_key[key] for label, key in keys.items()}
        self.keys = tuple(self._by_key)
        self.labels = tuple(tidy_label(spellings[key]) for key in self._by_key)

    def positions(self, labels: Iterable[str]) -> Integers:
        """Each label's position in `self.labels`, or -1."""
        known, by_key = self._by_label, self._by_key
        return np.array(
            [known[x] if x in known else by_key.get(label_key(x), -1) for x in labels], np.intp
        )

    def spelt(self, labels: Collection[str]) -> list[str]:
        """Each label as this space spells it. One that it lacks stays as it is."""
        pairs = zip(labels, self.positions(labels).tolist(), strict=True)
        return [label if position < 0 else self.labels[position] for label, position in pairs]


def lookalikes(
    labels: Collection[str], among: Collection[str] | None = None
) -> list[tuple[str, str]]:
    """Each label that may be another spelling of one `among` others, or of an earlier label.

    The two differ in separators, accents, an English plural, or one letter of a long word.
    """
    typos = len(labels) + len(among or ()) <= _MOST_FOR_TYPOS
    known = {form: label for label in among or () for form in _forms(label, typos)}
    pairs = []
    for label in labels:
        forms = _forms(label, typos)
        similar = (known[form] for form in forms if form in known)
        if other := next((x for x in similar if label_key(x) != label_key(label)), None):
            pairs.append((label, other))
        if among is None:
            known |= dict.fromkeys(forms, label)
    return pairs


@lru_cache(2 * _MOST_FOR_TYPOS)
def _forms(label: str, typos: bool) -> tuple[str, ...]:
    """Two labels look alike if they have a form in common."""
    key = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", label_key(label)))
    texts = [key, *(re.sub(end, by, key) for end, by in [("ies$", "y"), ("es$", ""), ("s$", "")])]
    texts = [text for text in texts if text == key or len(text) > 2]
    if typos and len(key) <= 60:
        places = (range(word.start() + 1, word.end()) for word in _LONG_WORD.finditer(key))
        texts += [key[:place] + key[place + 1 :] for word in places for place in word]
    return tuple(dict.fromkeys(_SEPARATORS.sub("", text) for text in texts))
