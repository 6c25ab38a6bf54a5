"""The parts of a validation's tables."""

from typing import Any, NamedTuple

Report = dict[str, Any]
_SUPPRESSED = "–"


class Table(NamedTuple):
    title: str
    headers: list[str]
    rows: list[list[str]]


def cell(figures: Report | None, name: str, sign: str = "") -> str:
    if not figures or figures.get(name) is None:
        return _SUPPRESSED
    value, (low, high) = figures[name], figures[f"{name}_interval"]
    if name == "auc":
        return f"{value:.3f} ({low:.2f} to {high:.2f})"
    return f"{100 * value:{sign}.0f} ({100 * low:{sign}.0f} to {100 * high:{sign}.0f})"


def count(images: int | None) -> str:
    return _SUPPRESSED if images is None else f"{images:,}"


def rows_of(part: Report) -> list[tuple[str, Report]]:
    """Overall, and then each site that gave counts."""
    sites = [(name, row) for name, row in part["sites"].items() if not row["absent"]]
    return [("Overall", part["overall"]), *sites]
