import asyncio
import contextlib
import os

import pytest

from coinfer.transport import dialing
from coinfer.transport.dialing import Dialer, DialSettings, proxy_for


@pytest.fixture(autouse=True)
def proxied(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTPS_PROXY", "ann:secret@proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".lan.test")

    async def resolve(target):
        return {"127.0.0.9:443"} if target.startswith("near") else set()

    monkeypatch.setattr(dialing, "resolve", resolve)


def test_loopback_and_exempt_names_pass_the_proxy_by():
    assert proxy_for("far.test:443") == "http://ann:secret@proxy.test:3128"
    assert not any(map(proxy_for, ["localhost:1", "127.0.0.1:1", "[::1]:1", "a.lan.test:443"]))


def ways(target, *outcomes):
    """Whether each attempt goes by proxy, given which of them get through."""
    dialer = Dialer(target, DialSettings())
    for reached in outcomes:
        (endpoint,) = asyncio.run(dialer.endpoints())
        assert "secret" not in str(endpoint)
        yield bool(endpoint.proxy)
        with contextlib.suppress(TimeoutError), dialer.attempt(endpoint):
            if not reached:
                raise TimeoutError


def test_both_ways_are_tried_in_turn_until_one_has_worked():
    assert list(ways("near.test:443", 0, 0, 0, 1, 0, 0)) == [True, False, True] + [False] * 3
    assert all(ways("near.test:443", 1, 0, 0))
    assert all(ways("far.test:443", 0, 0, 0))
