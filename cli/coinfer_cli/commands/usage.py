import sys
from datetime import date, datetime
from pathlib import Path
from typing import Annotated

import typer

from coinfer.accounts.usage import COUNTS, GROUPS, count_usage
from coinfer.errors import InvalidInput
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table, to_csv

_DAY = ["%Y-%m-%d"]


def command(
    files: Annotated[
        list[Path], typer.Argument(help="From --record or --access-log, also as .gz.")
    ],
    by: Annotated[str, typer.Option(help=f"With commas between: {', '.join(GROUPS)}.")] = "user",
    since: Annotated[datetime | None, typer.Option(formats=_DAY, help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=_DAY, help="The last day.")] = None,
    as_json: JsonFlag = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Count the requests, and the images that were answered and not, in records. Days are UTC's."""
    if as_json and as_csv:
        raise InvalidInput("--json and --csv both print to standard output; choose one")
    groups = list(dict.fromkeys(name.strip() for name in by.split(",")))
    first, last = since.date() if since else date.min, until.date() if until else date.max
    rows = count_usage(dict.fromkeys(files), groups, first, last)
    headers, cells = [*groups, *COUNTS], [list(row.values()) for row in rows]
    if as_json:
        print_json({"usage": rows})
    elif as_csv:
        sys.stdout.buffer.write(to_csv([headers, *cells]))
    else:
        print_table(headers, cells)
