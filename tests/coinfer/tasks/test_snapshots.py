"""A snapshot beside its task, and among replicas."""

import asyncio
import gc
import json
import time
import weakref
from dataclasses import replace
from types import SimpleNamespace

import pytest

from coinfer.core.tasks import TaskStatus
from coinfer.errors import Forbidden
from coinfer.federation.replicas import Replica, Replicas
from coinfer.strategies import STRATEGIES
from coinfer.tasks.rule_store import RuleStore
from coinfer.tasks.snapshot import Snapshot
from coinfer.tasks.snapshot_files import SnapshotFiles
from coinfer_aggregator.snapshots import Actions
from tests.coinfer.federation.test_pools import Pooling
from tests.coinfer.strategies.sites import ENCODER
from tests.coinfer.tasks.test_following import Followed


@pytest.fixture
def network(tmp_path, monkeypatch):
    monkeypatch.setattr(SnapshotFiles, "keep_encoder", lambda *given: None)
    encoder = SimpleNamespace(spec=ENCODER)
    monkeypatch.setattr("coinfer.tasks.frozen.read_encoder", lambda folder: encoder)
    return Followed(STRATEGIES["ridge"], tmp_path / "a")


def freeze(network, name="v1"):
    asyncio.run(network.task.snapshots.create(name))
    for client in network.membership:
        client.kept = frozenset([client.declared.model.model_id])
        network.task.snapshots.follow(client)
    return network.task.snapshots[name]


def validated(snapshot):
    return Snapshot.of(snapshot.frozen.model_copy(update={"calibrations": {}}))


def test_one_that_is_made_while_a_calibrated_site_is_away_says_so(network):
    network.membership.remove(network.membership["3"], "it left")
    missing = freeze(network).status().missing
    assert (missing.clients, missing.classes) == (("3",), ("d",))


def test_a_withdrawn_gram_matrix_is_gone_although_a_validation_failed(network):
    freeze(network)
    actions, options = Actions(), json.dumps({"error": 0.05}).encode()

    async def validate():
        await actions.do(network.task, "validate", "v1", options, "")
        await asyncio.sleep(0.01)
        with pytest.raises(Forbidden, match="have not: 0, 1, 2, 3"):
            await actions.do(network.task, "validation", "v1", b"", "")

    asyncio.run(validate())
    client = network.clients.pop()
    gram = weakref.ref(client.contribution)
    network.membership.remove(client, "it left")
    network.task.snapshots.follow(client)
    del client
    network.settle()
    gc.collect()
    assert gram() is None


def test_a_replica_that_missed_the_seal_cannot_change_a_snapshot(network, tmp_path):
    unsealed = freeze(network).snapshot
    asyncio.run(network.task.snapshots.promote("v1"))
    ours, theirs = network.task.rules, RuleStore(tmp_path / "b")
    with theirs.changing_snapshots() as files:
        files.file("v1").write(validated(unsealed).to_bytes())
    for target, origin in (ours, theirs), (theirs, ours):
        file = origin.file("snapshot", "v1")
        target.copy(file.installed.artifact, file.path.read_bytes())
    for store in ours, theirs:
        stored = store.snapshots.every["v1"]
        assert (stored.digest, stored.is_sealed) == (unsealed.digest, True)


def test_a_replica_with_an_earlier_digest_is_never_asked(network):
    old, replicas, asked = freeze(network).status(), Replicas(time.monotonic), []
    later = replace(
        validated(network.task.snapshots["v1"].snapshot).status, time=old.snapshot.time + 1
    )
    replicas.heard(Replica("behind", old))
    replicas.heard(Replica("current", TaskStatus(snapshot=later)))

    async def send(replica, waited):
        asked.append(replica.link)

    for pinned in False, False, True:
        asyncio.run(replicas.query(send, time.monotonic(), pinned))
    assert (asked, replicas.status.snapshot) == (["current"] * 3, later)


def test_a_snapshot_of_the_same_members_takes_its_own_tasks_pool(network, tmp_path, monkeypatch):
    other, pooling = Followed(STRATEGIES["ridge"], tmp_path / "b"), Pooling(monkeypatch)
    for each in network, other:
        each.membership.pools.is_slow = True
        asyncio.run(each.membership.pool())
    frozen, before = freeze(network), pooling.count
    asyncio.run(frozen.membership.pool())
    assert (len(frozen.membership.ready().clients), pooling.count) == (4, before)
    ours, theirs = (each.membership.pools.serving for each in (network, other))
    assert frozen.membership.pools.serving is ours is not theirs
    assert ours.key == theirs.key
