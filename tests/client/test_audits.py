"""The client's side of an ordered audit, with a function in the place of its child process."""

import asyncio

import pytest

from coinfer.audit.targets import Unauditable
from coinfer.core.spec import ClientStatus
from coinfer.errors import InvalidInput, Overloaded
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from coinfer.v1.aggregator_pb2 import AuditOrder
from coinfer_client import audits
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from tests.colours import colour_model


def order(name="a", **changes):
    return AuditOrder(**{"id": name, "images": 100, "level": 0.01} | changes)


@pytest.fixture
def auditor(tmp_path):
    state = ClientState(ClientStatus("site"))
    state.serve(Model(colour_model(tmp_path / "model", ["red"])))
    return audits.SiteAuditor(state, ClientSettings(state=tmp_path), Defence())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"references": 1000}, "even number"),
        ({"level": float("nan")}, "out of range"),
        ({"model_id": "another"}, "another model"),
    ],
)
def test_an_order_that_cannot_be_met_starts_nothing(auditor, change, cause):
    assert cause in auditor.answer(order(**change)).error
    assert not auditor.answer(order("next")).error


@pytest.mark.parametrize(
    ("error", "told"),
    [(InvalidInput("/patients/doe.png"), "see the client's log"), (Unauditable("gone"), "gone")],
)
def test_a_failure_names_no_file_of_the_site(auditor, monkeypatch, error, told):
    async def fail(*arguments, **options):
        raise error

    async def scenario():
        running = asyncio.create_task(auditor.run())
        while not (reply := auditor.answer(order())).error:
            await asyncio.sleep(0)
        running.cancel()
        return reply.error

    monkeypatch.setattr(audits, "run_in_child", fail)
    assert asyncio.run(scenario()) == told


def test_one_audit_runs_at_a_time_and_one_that_nobody_asks_after_is_dropped(auditor, monkeypatch):
    dropped = asyncio.Event()

    async def endless(*arguments, **options):
        try:
            await asyncio.Event().wait()
        finally:
            dropped.set()

    async def scenario():
        running = asyncio.create_task(auditor.run())
        auditor.answer(order())
        with pytest.raises(Overloaded):
            auditor.answer(order("second"))
        await dropped.wait()
        assert not auditor.answer(order("second")).error
        running.cancel()

    monkeypatch.setattr(audits, "run_in_child", endless)
    monkeypatch.setattr(audits, "_ABANDONED_SECONDS", 0.01)
    asyncio.run(scenario())
