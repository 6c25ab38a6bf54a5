"""The calls about snapshots that take more than one request."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from coinfer.core.storage import publish_folder
from coinfer.core.task_names import task_name
from coinfer.errors import InvalidInput
from coinfer.models import exported
from coinfer.models.encoder_folder import fetch_encoder
from coinfer.sdk.transport import Transport

_POLL_SECONDS = 0.25


def route_of(name: str, part: str = "") -> str:
    return f"/v1/snapshots/{task_name(name, 'snapshot')}{part}"


def validate(
    gateway: Transport, name: str, options: dict[str, Any], progress: Callable[[float, str], None]
) -> dict[str, Any]:
    """The report. The validation goes on if this is stopped."""
    gateway.json("POST", route := route_of(name, "/validation"), params=options)
    while not (run := gateway.json("GET", route))["report"]:
        progress(run["progress"], run["stage"])
        time.sleep(_POLL_SECONDS)
    report: dict[str, Any] = run["report"]
    return report


def export(gateway: Transport, name: str, folder: Path) -> exported.ExportManifest:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(f"{folder} exists already; choose another folder, or remove it")

    def download(digest: str, file: str) -> list[bytes]:
        route = f"/v1/encoder/{digest}/{file}"
        return [gateway.about(snapshot=name).request("GET", route).content]

    with publish_folder(folder.resolve()) as staged:
        files = gateway.json("POST", route_of(name, "/export"))
        manifest = exported.ExportManifest.model_validate(files["manifest"])
        fetch_encoder(staged, manifest.encoder, download).path.rename(staged / exported.ENCODER)
        for lock in staged.glob(".*.lock"):
            lock.unlink()
        (staged / exported.HEAD).write_bytes(files["head"].encode())
        (staged / exported.MANIFEST).write_bytes(manifest.model_dump_json(indent=1).encode())
        if files["report"]:
            (staged / exported.REPORT).write_bytes(json.dumps(files["report"], indent=1).encode())
        exported.read_export(staged)
    return manifest
