"""Text from people: reading their files, and showing their names."""

import math
import unicodedata
from pathlib import Path

from coinfer.errors import InvalidInput


def read_text(path: Path) -> str:
    """UTF-8 or UTF-16. A code page is refused, as a wrong guess would misspell a class."""
    from charset_normalizer import from_bytes

    text = from_bytes(
        path.read_bytes(), cp_isolation=["utf_8", "utf_16"], threshold=math.inf
    ).best()
    if text is None:
        raise InvalidInput(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel: CSV UTF-8)")
    return str(text)


def printable(text: str) -> str:
    """Control characters spelled out, so that no name can drive the terminal."""
    return "".join(c if c.isprintable() or _is_harmless(c) else ascii(c)[1:-1] for c in text)


def _is_harmless(character: str) -> bool:
    """Other spaces, as in the name of a macOS screenshot, joiners, and the newest emoji."""
    return unicodedata.category(character) in ("Zs", "Cn") or character in "\u200c\u200d"
