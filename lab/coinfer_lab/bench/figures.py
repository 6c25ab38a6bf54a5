"""From repeated runs to a median and its spread."""

import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coinfer_lab.cells import FORMAT_VERSION, write_json

Run = dict[str, float]
"""The figures of one contender in one round."""


def _digits(value: float) -> str:
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


def spread(values: Sequence[float]) -> str:
    """The median, then the lowest and the highest."""
    median = _digits(statistics.median(values))
    return f"{median} ({_digits(min(values))}–{_digits(max(values))})" if values[1:] else median


def figure(runs: Sequence[Run], name: str) -> str:
    return spread([run[name] for run in runs]) if name in runs[0] else ""


def ratio(above: Sequence[Run], below: Sequence[Run], name: str, other: str = "") -> str:
    """Taken within each round, so that the machine's drift cancels."""
    if (other or name) not in below[0]:
        return ""
    return spread([a[name] / b[other or name] for a, b in zip(above, below, strict=True)])


def report(
    results: Mapping[str, Any], tables: Sequence[str], out: Path | None, as_json: bool
) -> None:
    if out:
        write_json(out, results)
    versioned = {"format_version": FORMAT_VERSION, **results}
    print(json.dumps(versioned) if as_json else "\n\n".join(tables))
