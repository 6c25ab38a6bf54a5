import pytest

from coinfer.v1.aggregator_pb2 import WatchRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from tests.colours import png
from tests.network import wait_for
from tests.safety.conftest import JOIN, SERVICE
from tests.safety.peers import FakeClient, channel, declared, presenting


@pytest.mark.parametrize("name", ["north", "North ", "no\u200brth", "ｎorth"])
def test_a_joiner_cannot_take_a_live_clients_name(guarded, name):
    with FakeClient() as thief:
        assert (
            "belongs to a live client"
            in thief.join(guarded.address, declared(name), JOIN).details()
        )
        assert guarded.predict(png("red")).json()["answered"] == 1
        assert thief.calls == 0


@pytest.mark.parametrize(
    ("model", "complaint"),
    [
        ({"labels": list("abcd"), "counts": [1] * 4}, "1 to 3 classes"),
        ({"labels": ["red", " RED"]}, "two labels are 'red'"),
        ({"labels": ["red", "\x1b[2J"]}, "control character"),
        ({"counts": [1]}, "one count for each label"),
        ({"input_size": 100_000}, "input sizes from 1 to 512"),
        ({"held_out_accuracy": float("nan")}, "out of range"),
        ({"network": "x" * 2_000_000}, "description is over"),
    ],
)
def test_a_declaration_past_a_limit_is_refused(guarded, model, complaint):
    with FakeClient() as client:
        assert complaint in client.join(guarded.address, declared("south", **model), JOIN).details()


def test_clients_together_cannot_bring_classes_without_end(alone):
    with FakeClient() as first, FakeClient() as second:
        abc, xyz = (declared(name, labels=name, counts=[1] * 3) for name in ("abc", "xyz"))
        assert first.join(alone.address, abc, JOIN) is None
        assert "past 6 classes" in second.join(alone.address, xyz, JOIN).details()


def test_unknown_fields_are_not_passed_on_and_series_leave_with_their_client(alone):
    aggregator, info = alone.services[0], declared("south")
    info.model.MergeFromString(b"\xfa\x7f\x06hidden")
    with FakeClient() as client, channel(alone.address) as link:
        assert client.join(alone.address, info, JOIN) is None
        seen = next(AggregatorStub(link).Watch(WatchRequest(), metadata=presenting(SERVICE)))
        assert (b"south" in seen.SerializeToString(), b"hidden" in seen.SerializeToString()) == (
            True,
            False,
        )
        assert any("south" in key for key in aggregator.metrics)
    wait_for(lambda: not any("south" in key for key in aggregator.metrics))


def test_a_client_that_joins_by_two_addresses_does_not_evict_itself(alone):
    with FakeClient() as client:
        assert client.join(alone.address, declared("south"), JOIN) is None
        assert "member already" in client.join(alone.address, declared("south"), JOIN).details()
        wait_for(lambda: "south" in alone.ready())
