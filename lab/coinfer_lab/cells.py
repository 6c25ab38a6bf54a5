"""An experiment is a list of cells. Each is computed once and kept as a JSON file."""

import hashlib
import json
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from coinfer.core.storage import check_version, locked, remove_partials, write_file
from coinfer.errors import BadFormat, InvalidInput
from coinfer_lab.pool import Progress, Task, run_tasks

FORMAT_VERSION = 1

Result = dict[str, Any]


def stored_name(name: str, key: Mapping[str, Any]) -> str:
    """A readable file name that changes whenever anything in `key` does."""
    digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
    return f"{re.sub(r'[^a-z0-9]+', '-', name.lower())[:80]}-{digest}"


def make_folders(*folders: Path) -> None:
    """Call this before long work, so that a bad path is found at once."""
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InvalidInput(
                f"cannot make the folder {folder}: {error.strerror}; give another --out or --state"
            ) from error


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1, allow_nan=False)
    # A list of numbers reads better on one line. No string holds a raw line break, so none matches.
    text = re.sub(r"\[\n[-\d\s.,e]+\]", lambda match: json.dumps(json.loads(match[0])), text)
    write_file(path, f"{text}\n".encode())


def read_json(path: Path) -> Result:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise BadFormat(f"{path} is damaged: it is not JSON; remove it and run again") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    check_version(path, version, FORMAT_VERSION)
    return dict(content)


@dataclass(frozen=True)
class Cell:
    name: str
    key: Mapping[str, Any]
    """Everything that the result depends on, as JSON values."""
    compute: Callable[[Progress], Result]
    """Goes to another process, like `Task.run`."""
    cost: float = 1.0
    prepare: Sequence[Task] = ()
    """Work that `compute` would otherwise do alone, such as training each client."""

    def path(self, folder: Path) -> Path:
        return folder / f"{stored_name(self.name, self.key)}.json"

    def result(self, folder: Path) -> Result | None:
        """What an earlier run found, if any."""
        path = self.path(folder)
        if not path.exists():
            return None
        result = read_json(path).get("result")
        if not isinstance(result, dict):
            raise BadFormat(f"{path} is damaged: it has no result; remove it and run again")
        return result


def run_cells(cells: Sequence[Cell], folder: Path, workers: int | None = None) -> list[Result]:
    """Every cell's result, in order. Only those that `folder` lacks are computed."""
    tasks = []
    for cell in cells:
        if cell.result(folder) is None:
            tasks += [*cell.prepare, Task(cell.name, partial(_compute, cell, folder), cell.cost)]
    run_tasks(tasks, workers)
    return [cell.result(folder) or {} for cell in cells]


def _compute(cell: Cell, folder: Path, progress: Progress) -> None:
    path = cell.path(folder)
    with locked(folder / ".locks" / path.stem):
        if path.exists():
            return
        remove_partials(path)
        started = time.process_time()
        result = cell.compute(progress)
        seconds = round(time.process_time() - started, 2)
        write_json(path, {"name": cell.name, "key": cell.key, "seconds": seconds, "result": result})
