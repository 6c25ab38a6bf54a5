import asyncio
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.tasks import TaskStatus
from coinfer.errors import Forbidden, InvalidInput, Overloaded, Unavailable
from coinfer.transport.watch import pack_update, updated
from tests.coinfer.federation.fakes import FakeLink, Federation, on_virtual_time, status


def three(**options):
    return Federation(FakeLink(), FakeLink(), FakeLink(), **options)


@on_virtual_time
async def test_one_silent_client_is_gone_after_four_seconds():
    network = three()
    await network.pass_time(4, silent=network.clients[:1])
    assert len(network.states) == 3
    await network.pass_time(0.5, silent=network.clients[:1])
    assert len(network.states) == 2


@on_virtual_time
async def test_a_stall_of_all_links_removes_nobody_and_its_queries_are_answered():
    network = three()
    for client in network.clients:
        client.link.delay = 9
    query = asyncio.create_task(network.timed())
    await network.pass_time(7, silent=network.clients)
    assert network.membership.is_cut_off
    # TCP tries again at another moment on each connection.
    await network.pass_time(2.5, silent=network.clients[:1])
    await network.pass_time(1)
    assert (await query, network.states) == (("111", 9), ["ready"] * 3)


@on_virtual_time
async def test_clients_that_all_stay_silent_go_once_no_query_can_need_them():
    network = three()
    await network.pass_time(14.5, silent=network.clients)
    assert network.states == []


@on_virtual_time
async def test_an_aggregator_that_was_frozen_drops_nobody():
    network = three()
    await asyncio.sleep(8)
    network.membership.remove_silent(quorum=1, patience=14)
    assert len(network.states) == 3


@on_virtual_time
async def test_a_name_is_held_for_as_long_as_its_holder_is_heard():
    network = Federation(max_clients=1)
    first = network.join("north")
    with pytest.raises(Unavailable, match="member already"):
        network.join("north")
    with pytest.raises(Overloaded):
        network.join("south")
    await asyncio.sleep(3)
    with pytest.raises(Forbidden):
        network.join(" North", secret="another")
    second = network.join("north")
    await asyncio.sleep(4)
    network.join("north", secret="its successor")
    assert (first.gone.is_set(), second.gone.is_set(), network.states) == (True, True, ["ready"])


@on_virtual_time
async def test_a_refused_model_changes_nothing_and_classes_leave_with_their_holders():
    network = Federation(max_classes=2)
    first, _ = network.join("first", labels="ab"), network.join("second", labels="cd")
    third = network.join("third", labels="a")
    for labels in ("xyz", "x"):
        with pytest.raises(InvalidInput):
            network.membership.update(third, status("third", labels, "2"))
    assert third.status.model.model_id == "1"
    network.membership.remove(first, "it left")
    network.membership.update(third, status("third", "xy", "2"))
    assert network.membership.ready().cohort.labels == tuple("cdxy")


@on_virtual_time
async def test_progress_keeps_the_cohort_and_reaches_a_watcher_without_the_models():
    network = three()
    ready = network.membership.ready()
    before = TaskStatus(clients=tuple(client.status for client in network.membership))
    network.membership.update(network.clients[1], replace(status("1"), progress=0.5, model=None))
    after = TaskStatus(clients=tuple(client.status for client in network.membership))
    sent = pack_update(before, after).status.clients
    assert network.membership.ready() is ready
    assert [(each.name, each.HasField("model")) for each in sent] == [("1", False)]


STEPS = st.tuples(st.sampled_from("xyz"), st.sampled_from(["go", "tick", "new", "restart", "send"]))


@given(st.lists(STEPS, max_size=30))
def test_a_watcher_always_ends_up_with_the_whole_list(steps):
    clients, sent, seen = {}, TaskStatus(), TaskStatus()
    for number, (name, step) in enumerate([*steps, ("", "send")]):
        if step == "send":
            now = TaskStatus(clients=tuple(clients.values()))
            seen, sent = updated(seen, pack_update(sent, now)), now
            assert seen.clients == tuple(clients[each] for each in sorted(clients))
        elif step == "go":
            clients.pop(name, None)
        elif step == "tick" and name in clients:
            clients[name] = replace(clients[name], progress=number / 32)
        else:
            new = status(name, model_id=str(number))
            clients[name] = replace(new, state="training", model=None) if step == "restart" else new


@on_virtual_time
async def test_of_clients_that_serve_one_model_only_the_earliest_is_heard():
    network = three()
    for client in network.clients[:2]:
        network.membership.update(client, replace(client.declared, twin_key="same"))
    assert network.states == ["ready", "suspended", "ready"]
    assert "serves the same model" in network.clients[1].status.reason
    assert not any(client.status.twin_key for client in network.clients)
    network.membership.remove(network.clients[0], "it was killed")
    assert network.states == ["ready", "ready"]
