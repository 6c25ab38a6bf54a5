import asyncio
import json
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from coinfer.audits import Audit, Report
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.errors import NotFound
from coinfer.federation.replicas import NetworkStatus
from coinfer_auditor import schedule
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.store import AuditStore


def finished(number, client, model="m"):
    report = Report(
        client=client,
        models={"a": model},
        members=0,
        non_members=0,
        verdict="too little data",
        level=0.01,
        summary="",
    )
    return Audit(id=f"{number:03}", client=client, created=datetime.now(UTC)).done(report)


def test_old_audits_are_deleted_but_never_a_clients_newest_report(tmp_path):
    store = AuditStore(tmp_path, keep=2)
    for number, client in enumerate("abbbb"):
        store.save(finished(number, client))
    assert list(AuditStore(tmp_path, keep=2).audits) == list(store.audits) == ["000", "003", "004"]
    with pytest.raises(NotFound):
        store.get("001")


def test_damaged_and_newer_files_are_named_and_left_alone(tmp_path, caplog):
    (tmp_path / "1.json").write_text("{")
    (tmp_path / "2.json").write_text(json.dumps({"format_version": 99}))
    store = AuditStore(tmp_path, keep=1)
    store.save(finished(3, "a"))
    assert "1.json is damaged" in caplog.text
    assert "format version 99" in caplog.text
    assert len(list(tmp_path.glob("*.json"))) == 3


@pytest.mark.parametrize(
    ("options", "model", "seconds", "audited"),
    [
        ({"audit_on_change": True}, "m", 9999, False),
        ({"audit_on_change": True}, "new", 1, True),
        ({"audit_every": 100}, "new", 50, False),
        ({"audit_every": 100}, "m", 150, True),
    ],
)
def test_the_schedule_goes_on_from_stored_reports(
    tmp_path, monkeypatch, options, model, seconds, audited
):
    store, started = AuditStore(tmp_path, keep=9), []
    for number, client in enumerate(["a", None]):
        store.save(finished(number, client))
    later = datetime.now(UTC).timestamp() + seconds
    monkeypatch.setattr(schedule, "time", SimpleNamespace(time=lambda: later))
    client = ClientStatus("a", "ready", model=ModelSpec(("red",), (1,), model))
    watcher = SimpleNamespace(networks=True, best=lambda: ("", NetworkStatus((client,))))

    async def start(client):
        started.append(client)
        return finished(9, client, model)

    async def one_look():
        queue = SimpleNamespace(start=start)
        keeping = schedule.Schedule(AuditorSettings(**options), watcher, queue, store).keep()
        task = asyncio.create_task(keeping)
        await asyncio.sleep(0)
        task.cancel()

    asyncio.run(one_look())
    assert started == (["a", None] if audited else [])
