"""When a client keeps trying, and when it gives up, against aggregators that a test plays."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from coinfer.core.spec import ClientStatus
from coinfer.errors import Forbidden, InvalidInput, NotFound, Unauthorized, Unavailable
from coinfer_client import joining
from coinfer_client.settings import ClientSettings
from coinfer_client.state import ClientState
from tests.virtual_time import now, run


def tries(monkeypatch, *failures, has_joined=False, times=None):
    """The times at which each aggregator was tried in a minute. Each fails in its own way."""
    addresses, times = [f"127.0.0.1:{n + 1}" for n in range(len(failures))], times or {}

    async def hold(self, endpoint, record):
        times.setdefault(endpoint.target, []).append(now())
        raise failures[addresses.index(endpoint.target)]

    async def scenario():
        settings = ClientSettings(aggregator=",".join(addresses))
        joiner = joining.Joiner(
            ClientState(ClientStatus("north")), None, settings, None, None, None, None
        )
        joiner._has_found_task = has_joined
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(joiner.run(), 60)

    monkeypatch.setattr(joining.Joiner, "_hold", hold)
    monkeypatch.setattr(joining, "time", SimpleNamespace(monotonic=lambda: now() + 1))
    run(scenario())
    return [times[address] for address in addresses]


def test_an_aggregator_that_is_down_is_tried_for_ever_and_named_once(monkeypatch, caplog):
    (times,) = tries(monkeypatch, Unavailable("it is down"))
    assert (times[-1] > 55, caplog.text.count("it is down")) == (True, 1)


@pytest.mark.parametrize("refusal", [Unauthorized, InvalidInput, NotFound, Forbidden])
def test_a_client_stops_once_every_aggregator_refuses_it(monkeypatch, refusal):
    with pytest.raises(refusal):
        tries(monkeypatch, refusal("no"), refusal("no"))


def test_one_that_refuses_is_tried_less_often_while_another_may_come(monkeypatch):
    refusing, down = tries(monkeypatch, Unauthorized("no"), Unavailable("it is down"))
    assert 1 < len(refusing) < len(down) / 2


def test_a_client_waits_for_the_task_that_it_has_served(monkeypatch):
    (times,) = tries(monkeypatch, NotFound("no such task"), has_joined=True)
    assert times[-1] > 55


def test_a_task_whose_file_is_still_being_read_is_asked_for_again(monkeypatch):
    asked = []
    with pytest.raises(NotFound):
        tries(monkeypatch, NotFound("no such task"), times={"127.0.0.1:1": asked})
    assert 3 < asked[-1] < 10
