"""How a caller names a task, and a snapshot of it."""

import re
import unicodedata
from collections.abc import Collection

from coinfer.errors import InvalidInput, NotFound, Unavailable

DEFAULT_TASK = "default"
"""The one task of an aggregator that has no folder of them."""
LIVE = "live"
"""In the place of a snapshot's name: the network as it is now."""


def task_name(text: str, what: str = "task") -> str:
    """A valid name in its composed form. Names reach paths, URLs, metrics and logs."""
    name = unicodedata.normalize("NFC", text)
    if not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise InvalidInput(
            f"{text[:70]!r} cannot name a {what}; use up to 63 letters, digits and . - _"
        )
    return name


def frozen_name(task: str, snapshot: str) -> str:
    """Between services, a snapshot is a task of this name, which no other task can have."""
    return task if snapshot == LIVE else f"{task}@{snapshot}"


def choose_task(wanted: str, names: Collection[str]) -> str:
    """The task that a caller names, or the only one if it names none."""
    if (name := unicodedata.normalize("NFC", wanted)) in names:
        return name
    if not wanted and len(names) == 1:
        return next(iter(names))
    if not names:
        raise Unavailable("there is no task to ask; the operator adds a file to --tasks")
    fix = f"give one of {', '.join(sorted(names))} as --task, or as ?task="
    if wanted:
        raise NotFound(f"there is no task {wanted[:70]!r}; {fix}")
    raise InvalidInput(f"the network has several tasks; {fix}")
