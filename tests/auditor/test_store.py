import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from coinfer.core.audits import Audit, Report
from coinfer.core.decisions import CalibrationStatus
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.core.tasks import RuleStatus, TaskStatus
from coinfer.errors import NotFound
from coinfer_auditor import schedule
from coinfer_auditor.settings import AuditorSettings
from coinfer_auditor.staleness import Judge, marked
from coinfer_auditor.store import AuditStore


def network(model_id="m", *others, **changes):
    client = ClientStatus("a", "ready", model=ModelSpec(("red",), (1,), model_id))
    clients = replace(client, **changes), *others
    return TaskStatus(clients=clients, rules=(RuleStatus("auto"),), default_rule="auto")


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
    conditions = Judge(network(model)).conditions
    now = datetime.now(UTC)
    return Audit(id=f"{number:03}", client=client, created=now, conditions=conditions).done(report)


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
    watcher = SimpleNamespace(statuses=lambda: [network(model)])

    async def start(task, client):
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


def with_rule(**changes):
    return replace(network(), rules=(RuleStatus("auto", True, **changes),))


@pytest.mark.parametrize(
    ("now", "own", "combined"),
    [
        (network(), False, False),
        (network("new"), True, True),
        (network(defence="--label-only"), True, True),
        (network(model=ModelSpec(("red",), (1,), "m", merging="x")), True, True),
        (network(state="suspended"), False, True),
        (network("m", replace(network().clients[0], name="b")), False, True),
        (replace(network(), revision=9), False, True),
        (with_rule(fit="other"), False, True),
        (with_rule(calibration=CalibrationStatus("current", temperature=2)), False, True),
    ],
)
def test_whatever_changes_an_answer_makes_its_verdict_stale(now, own, combined):
    of_client, of_network = (Judge(now).marked(finished(1, client)) for client in ("a", None))
    assert (bool(of_client.stale), bool(of_client.network_stale)) == (own, combined)
    assert bool(of_network.stale) == combined


def test_audits_of_the_default_task_go_to_its_heir_and_to_no_other_task():
    skin, hands = (replace(network(), name=name) for name in ("skin", "hands"))
    heir, audits = replace(skin, was_default=True), [finished(1, "a")]
    assert [marked(audits, tasks)[0].task for tasks in ([hands], [hands, heir])] == [
        "default",
        "skin",
    ]
