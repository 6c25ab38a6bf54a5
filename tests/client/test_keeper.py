"""The models that a site keeps for snapshots, and their withdrawal."""

import asyncio

import pytest

from coinfer.core.spec import ClientStatus
from coinfer.core.tasks import Pin
from coinfer.models import kept
from coinfer.models.kept import KeptModel
from coinfer.models.runtime import Model
from coinfer_client import keeper
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from tests.colours import colour_model


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A client whose model an aggregator has pinned."""
    monkeypatch.setattr(keeper, "_LOOK_SECONDS", 0.001)
    state = ClientState(ClientStatus("north"), task="default")
    state.serve(model := Model(colour_model(tmp_path / "model", ["red", "green"])))
    state.pins["there"] = [Pin(model.model_id, ("v1",))]
    state.copy = KeptModel.of(tmp_path, "north", model.model_id)
    state.keeper = keeper.Keeper(state, ClientSettings(state=tmp_path), lambda model: None)
    return state


def keeping(site, scenario):
    async def both():
        running = asyncio.create_task(site.keeper.run())
        await asyncio.wait_for(scenario(), 60)
        running.cancel()

    asyncio.run(both())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def test_with_no_aggregator_only_a_withdrawal_lets_a_model_go(site, caplog):
    async def scenario():
        await until(lambda: site.kept)
        site.pins.clear()
        await asyncio.sleep(0.02)
        assert site.kept
        site.copy.withdraw()
        await until(lambda: not site.kept)

    keeping(site, scenario)
    assert "it is withdrawn" in caplog.text


def test_a_model_that_is_withdrawn_while_it_is_copied_leaves_no_copy(site, monkeypatch, caplog):
    monkeypatch.setattr(kept, "verify_files", lambda *given: site.copy.withdraw())
    keeping(site, lambda: until(lambda: "it is withdrawn" in caplog.text))
    assert not site.copy.folder.exists()
