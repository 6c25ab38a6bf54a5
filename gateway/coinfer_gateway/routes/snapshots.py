"""Freezing a task, validating the snapshot at its sites, promoting it and exporting it."""

import unicodedata
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request

from coinfer.core.decisions import FITTING
from coinfer.core.task_names import task_name
from coinfer.core.tasks import TaskStatus
from coinfer.errors import Forbidden, NotFound
from coinfer_gateway import schemas
from coinfer_gateway.context import context_of
from coinfer_gateway.gateway import TaskName, gateway_of, task_of
from coinfer_gateway.responses import Json
from coinfer_gateway.snapshots import TaskSnapshots

router = APIRouter(tags=["snapshots"])
_ONE = "/v1/snapshots/{name}"
_Share = Annotated[float, Query(gt=0, lt=1)]


def _of(request: Request, task: str, permission: str = "") -> TaskSnapshots:
    if permission:
        context_of(request).require(permission)
    task_of(request, task)
    return TaskSnapshots(gateway_of(request).aggregators, context_of(request))


def _visible(request: Request, snapshots: TaskSnapshots) -> dict[str, schemas.Snapshot]:
    """Anyone sees the promoted one, and an admin all."""
    user = context_of(request).user
    return {
        name: snapshots.describe(status)
        for name, status in snapshots.statuses().items()
        if name == snapshots.promoted or (user and user.may("rules"))
    }


def _has_all_sites(status: TaskStatus) -> bool:
    return bool(status.snapshot and status.snapshot.members.keys() == status.models.keys())


def _shown(request: Request, snapshots: TaskSnapshots, name: str) -> schemas.Snapshot:
    if not (shown := _visible(request, snapshots).get(unicodedata.normalize("NFC", name))):
        raise NotFound(f"there is no snapshot {name[:70]!r}; `coinfer snapshot list` shows them")
    return shown


@router.get("/v1/snapshots")
async def list_snapshots(request: Request, task: TaskName = "") -> schemas.Snapshots:
    """The promoted snapshot, and for an admin the others, with the oldest first."""
    snapshots = _of(request, task)
    shown = list(_visible(request, snapshots).values())
    return schemas.Snapshots(task=snapshots.task, promoted=snapshots.promoted, snapshots=shown)


@router.get(_ONE)
async def show(request: Request, name: str, task: TaskName = "") -> schemas.Snapshot:
    """Who is missing from a snapshot, and what differs from the live network."""
    return _shown(request, _of(request, task), name)


@router.put(_ONE)
async def create(request: Request, name: str, task: TaskName = "") -> schemas.Snapshot:
    """Freeze the task as it answers now. This waits until the sites have kept their models."""
    snapshots, name = _of(request, task, "rules"), task_name(name, "snapshot")
    await snapshots.act("create", name)

    def is_everywhere() -> bool:
        copies = snapshots.copies(name)
        is_whole = all(
            _has_all_sites(each) and FITTING not in each.rule().calibration.reason
            for each in copies
        )
        return is_whole and len(copies) == len(snapshots.replicas)

    await snapshots.until(is_everywhere)
    return _shown(request, snapshots, name)


@router.delete(_ONE)
async def remove(request: Request, name: str, task: TaskName = "") -> dict[str, str]:
    """Remove a snapshot that is not promoted, with its report."""
    snapshots, name = _of(request, task, "rules"), task_name(name, "snapshot")
    await snapshots.act("remove", name)
    await snapshots.until(lambda: not snapshots.copies(name))
    return {"removed": name}


@router.post(_ONE + "/promotion")
async def promote(request: Request, name: str, task: TaskName = "") -> dict[str, str]:
    """Have a snapshot, or `live`, answer the queries that name none."""
    snapshots, name = _of(request, task, "rules"), task_name(name, "snapshot")
    await snapshots.act("promote", name)
    await snapshots.until(lambda: snapshots.promoted == name)
    return {"task": snapshots.task, "promoted": name}


@router.post(_ONE + "/validation", status_code=202)
async def validate(
    request: Request,
    name: str,
    task: TaskName = "",
    error: _Share = 0.05,
    miss: _Share = 0.05,
    against: Annotated[str, Query(description="A snapshot to compare it with.")] = "",
) -> dict[str, str]:
    """Begin to validate a snapshot at its sites."""
    snapshots, name = _of(request, task, "rules"), task_name(name, "snapshot")
    against = against and task_name(against, "snapshot")
    await snapshots.act("validate", name, error=error, miss=miss, against=against)
    return {"task": snapshots.task, "validating": name}


@router.get(_ONE + "/validation")
async def validation(request: Request, name: str, task: TaskName = "") -> schemas.Validation:
    """How far that has come. If it has failed, this gives its error."""
    snapshots, name = _of(request, task, "rules"), task_name(name, "snapshot")
    run = schemas.Validation(**await snapshots.act("validation", name))
    if report := run.report:

        def is_everywhere() -> bool:
            copies = [each.snapshot for each in snapshots.copies(name) if each.snapshot]
            return all(each.reported == report["time"] for each in copies)

        await snapshots.until(is_everywhere)
    return run


@router.get(_ONE + "/report")
async def report(request: Request, name: str, task: TaskName = "") -> dict[str, Any]:
    """The report of a snapshot's last validation."""
    snapshots = _of(request, task)
    found: dict[str, Any] = await snapshots.act("report", _shown(request, snapshots, name).name)
    user = context_of(request).user
    # It may name a snapshot that only an admin sees.
    return found if user and user.may("rules") else found | {"comparison": None}


@router.post(_ONE + "/export")
async def export(request: Request, name: str, task: TaskName = "") -> Json:
    """For an analyst: the files of an exported snapshot, but for the encoder's."""
    context = context_of(request)
    assert context.user
    if not context.user.may("votes"):
        raise Forbidden(
            f"an export needs the role analyst, and {context.user.name!r} has the role "
            f"{context.user.role}; ask the operator"
        )
    settings = gateway_of(request).settings
    if not (settings.allow_votes or settings.allow_rules):
        raise Forbidden("an export needs a gateway with --allow-votes or --allow-rules")
    snapshots, name = _of(request, task), task_name(name, "snapshot")
    files = await snapshots.act("export", name)
    await snapshots.until(
        lambda: all(c.snapshot and c.snapshot.is_sealed for c in snapshots.copies(name))
    )
    if files["report"] and not context.user.may("rules"):
        files["report"]["comparison"] = None
    return Json(files)
