"""`coinfer keys`: a key for each user of a gateway."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from coinfer.accounts.keys import add_key, change_key, read_keys, revoke_key
from coinfer.accounts.users import Role, User
from coinfer.core.task_names import task_name
from coinfer.errors import InvalidInput
from coinfer_cli.remote import JsonFlag
from coinfer_cli.terminal import print_json, print_table

_DEFAULT_FILE = Path("keys.json")
_ROLES = "`user` asks; `analyst` also sees votes and audits; `admin` also installs rules."
_File = Annotated[Path, typer.Option(help="The file of keys, which gateways take as --keys.")]
_Name = Annotated[str, typer.Argument(help="The user's name, as the records will show it.")]
_Quota = Annotated[int | None, typer.Option(min=1, help="Images an hour.")]
# COINFER_TASK names the task to ask, and must not change anyone's rights.
_Tasks = Annotated[
    list[str] | None,
    typer.Option(envvar="COINFER_KEY_TASKS", help="Confine the key to this task. May be repeated."),
]


def add(
    name: _Name,
    keys: _File = _DEFAULT_FILE,
    role: Annotated[Role, typer.Option(help=_ROLES)] = "user",
    quota: _Quota = None,
    task: _Tasks = None,
) -> None:
    """Make a key for a user, and print it alone on standard output. Only its hash is kept."""
    user = User(name, role, quota, _named(task))
    key = add_key(keys, user)
    # The shell makes the file of `> ann.key` readable by all.
    with suppress(OSError):
        mode = os.fstat(sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IROTH:
            os.fchmod(sys.stdout.fileno(), mode & stat.S_IRWXU)
    print(key, flush=True)
    rights = role + (f", for {', '.join(user.tasks)}" if user.tasks else "")
    print(f"added {name} ({rights}) to {keys}; the key cannot be shown again", file=sys.stderr)


def list_(keys: _File = _DEFAULT_FILE, as_json: JsonFlag = False) -> None:
    """List the users whose keys hold, with their roles, quotas and tasks."""
    valid = [key for key in read_keys(keys) if not key.revoked]
    if as_json:
        hidden = {"sha256", "revoked"}
        return print_json({"keys": [key.model_dump(mode="json", exclude=hidden) for key in valid]})
    print_table(
        ["name", "role", "images an hour", "created", "tasks"],
        (
            [k.name, k.role, k.quota or "any", k.created.date(), ", ".join(k.tasks or ["any"])]
            for k in valid
        ),
    )


def change(
    name: _Name,
    keys: _File = _DEFAULT_FILE,
    role: Annotated[Role | None, typer.Option(help=_ROLES)] = None,
    quota: _Quota = None,
    unlimited: Annotated[bool, typer.Option("--unlimited", help="Drop the quota.")] = False,
    task: _Tasks = None,
    any_task: Annotated[bool, typer.Option("--any-task", help="Allow every task.")] = False,
) -> None:
    """Change a user's role, quota or tasks. The key stays the same."""
    changes: dict[str, object] = {"role": role} if role else {}
    if quota or unlimited:
        changes["quota"] = quota
    if task or any_task:
        changes["tasks"] = _named(task)
    if not changes or (quota and unlimited) or (task and any_task):
        raise InvalidInput(
            "say what to change: --role, either --quota or --unlimited, either --task or --any-task"
        )
    change_key(keys, name, **changes)
    print(f"changed the key of {name}")


def revoke(name: _Name, keys: _File = _DEFAULT_FILE) -> None:
    """Withdraw a user's key. Gateways that read the file notice within a second."""
    revoke_key(keys, name)
    print(f"revoked the key of {name}")


def _named(tasks: list[str] | None) -> tuple[str, ...] | None:
    names = (task_name(name.strip()) for given in tasks or () for name in given.split(","))
    return tuple(dict.fromkeys(names)) or None
