"""Classes are matched by name, however each site spells it."""

import unicodedata


def label_key(label: str) -> str:
    """The form in which two labels are compared: `Café ` on macOS equals `café` on Linux."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", label).casefold()).strip()


def tidy_label(label: str) -> str:
    """The form in which a label is shown: the owner's spelling, composed and trimmed."""
    return unicodedata.normalize("NFC", label).strip()
