from typing import Annotated

import typer

from coinfer.accounts.keys import change_key
from coinfer.accounts.users import Role
from coinfer.errors import InvalidInput
from coinfer_cli.commands.keys import DEFAULT_FILE, ROLE_HELP, File, Name


def command(
    name: Name,
    keys: File = DEFAULT_FILE,
    role: Annotated[Role | None, typer.Option(help=ROLE_HELP)] = None,
    quota: Annotated[int | None, typer.Option(min=1, help="Images an hour.")] = None,
    unlimited: Annotated[bool, typer.Option("--unlimited", help="Drop the quota.")] = False,
) -> None:
    """Change a user's role or quota. The key stays the same."""
    changes: dict[str, object] = {"role": role} if role else {}
    if quota or unlimited:
        changes["quota"] = quota
    if not changes or (quota and unlimited):
        raise InvalidInput("say what to change: --role, and either --quota or --unlimited")
    change_key(keys, name, **changes)
    print(f"changed the key of {name}")
