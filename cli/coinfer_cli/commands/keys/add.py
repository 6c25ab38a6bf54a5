import sys
from typing import Annotated

import typer

from coinfer.accounts.keys import add_key
from coinfer.accounts.users import Role, User
from coinfer_cli.commands.keys import DEFAULT_FILE, ROLE_HELP, File, Name


def command(
    name: Name,
    keys: File = DEFAULT_FILE,
    role: Annotated[Role, typer.Option(help=ROLE_HELP)] = "user",
    quota: Annotated[int | None, typer.Option(min=1, help="Images an hour.")] = None,
) -> None:
    """Make a key for a user, and print it alone on standard output. Only its hash is kept."""
    print(add_key(keys, User(name, role, quota)), flush=True)
    print(f"added {name} ({role}) to {keys}; the key cannot be shown again", file=sys.stderr)
