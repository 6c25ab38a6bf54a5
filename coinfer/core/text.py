"""Text files that people saved."""

import math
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
