"""Each task's part of a state folder, and the task that takes the place of `default`."""

import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from coinfer.core.storage import check_version, locked, publish_folder, write_file
from coinfer.core.task_names import DEFAULT_TASK
from coinfer.errors import BadFormat

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _Heir(BaseModel):
    format_version: int = FORMAT_VERSION
    task: str


def folder_of(state: Path, name: str) -> Path:
    return state if name == DEFAULT_TASK else state / "tasks" / name


def heir_of_default(state: Path, names: Collection[str]) -> str:
    """The only task at a folder's first start with --tasks, or "" if it then had several.

    That task starts with a copy of the rules and calibrations. It is decided once, so that no task
    inherits merely because the others have gone.
    """
    file, heir = state / "heir.json", "".join(names) if len(names) == 1 else ""
    try:
        with locked(state / "locks" / "tasks"):
            if file.exists():
                stored = _Heir.model_validate_json(file.read_bytes())
                check_version(file, stored.format_version, FORMAT_VERSION)
                return stored.task
            if (state / "rules").is_dir() and DEFAULT_TASK not in names:
                _hand_over(state, heir)
            write_file(file, _Heir(task=heir).model_dump_json().encode())
    except ValueError as error:
        raise BadFormat(f"{file} is damaged; restore it") from error
    except OSError as error:
        log.warning("cannot write to %s (%s); check --state", state, error.strerror)
    return heir


def end_inheritance(state: Path) -> None:
    """A task that is really named `default` has come, whose sites and audits are its own."""
    with suppress(OSError):
        write_file(state / "heir.json", _Heir(task="").model_dump_json().encode())


def _hand_over(state: Path, heir: str) -> None:
    if not heir:
        log.warning(
            "no task uses what is installed in %s; copy it into %s to give it to one",
            state / "rules",
            folder_of(state, "NAME"),
        )
    elif not (target := folder_of(state, heir) / "rules").exists():
        with publish_folder(target) as staged:
            shutil.copytree(state / "rules", staged, dirs_exist_ok=True)
        # Kept images must lie in one place, where removing their calibration erases them.
        shutil.rmtree(state / "rules" / "sets", ignore_errors=True)
        log.info("the task %r takes over what is installed in %s", heir, state)
