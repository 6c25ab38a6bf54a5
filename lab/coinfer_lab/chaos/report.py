"""How the runs in this package end: a table, what went wrong, and an exit status."""

import json
from typing import Annotated, Any

import typer

from coinfer_lab.cells import FORMAT_VERSION
from coinfer_lab.tables import markdown_table

Seed = Annotated[int, typer.Option(min=0, help="Decides the models, the queries and the faults.")]
Rate = Annotated[float, typer.Option(min=0.1, max=1000, help="Queries a second.")]
Deadline = Annotated[float, typer.Option(min=0.5, max=60, help="The aggregators' --deadline.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone.")]

Row = dict[str, Any]
_SHOWN = 20


def conclude(rows: list[Row], summary: str, violations: list[str], as_json: bool) -> None:
    """Exits with status 1 if a promise was broken."""
    if as_json:
        content = {"rows": rows, "summary": summary, "violations": violations}
        print(json.dumps({"format_version": FORMAT_VERSION, **content}))
    else:
        print(markdown_table(list(rows[0]), [list(row.values()) for row in rows]))
        print(f"\n{summary}", *violations[:_SHOWN], sep="\n")
        print(f"{len(violations)} violations" if violations else "no violation")
    if violations:
        raise SystemExit(1)
