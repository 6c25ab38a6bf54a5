import collections
import itertools
import json
import shutil
import ssl
import stat

import grpc
import httpx
import pytest

from coinfer.errors import BadFormat, InvalidInput, NotFound
from coinfer.sdk.transport import Transport
from coinfer.transport.addresses import free_port
from coinfer.transport.tls.authority import Authority, create_authority
from coinfer.transport.tls.identity import client_host, read_bundle, require_service
from coinfer.transport.tls.revocations import Revocations
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.auditor_pb2 import ListAuditsRequest
from coinfer.v1.auditor_pb2_grpc import AuditorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.client_pb2_grpc import ClientStub
from tests.colours import colour_model, png
from tests.network import PATIENCE, Network, refusal, run, wait_for
from tests.safety.peers import PIXELS, FakeClient, channel, declared, outcome

QUERY = pb.QueryRequest(pixels=PIXELS)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Certificates alone guard it. Its one client takes the name `north` from its own."""
    with Network(tmp_path_factory.mktemp("secured")) as network:
        network.certs = certs = network.folder / "certs"
        assert run("certs", "authority", "north", "south", cwd=network.folder).returncode == 0
        network.url = network.url.replace("http", "https")
        trust = ssl.create_default_context(cafile=certs / "services" / "ca.crt")
        network.http.close()
        network.http = httpx.Client(base_url=network.url, verify=trust, timeout=PATIENCE)
        tls, port = ["--tls", certs / "services"], free_port()
        network.aggregator(*tls)
        network.gateway(*tls, "--allow-audits", "--auditor", f"127.0.0.1:{port}")
        model = colour_model(network.folder / "model", ["red", "green"])
        network.client("--model", model, "--tls", certs / "north")
        places = ["--port", port, "--aggregator", network.address, "--state", network.state]
        network.start("auditor", *tls, *places).wait_for_log("listens")
        network.wait_until_ready(1)
        yield network


def test_every_link_works_under_tls(secured):
    assert secured.predict(png("green")).json()["predictions"][0]["label"] == "green"
    assert secured.http.get("/v1/audits").json() == {"audits": []}
    listed = run("clients", "--json", "--url", secured.url, "--ca", secured.certs / "north/ca.crt")
    assert [client["name"] for client in json.loads(listed.stdout)["clients"]] == ["north"]


def test_a_user_who_lacks_the_authority_is_told_so(secured):
    with pytest.raises(InvalidInput, match="give --ca"):
        Transport(secured.url).json("GET", "/v1/clients")


def test_nobody_gets_in_without_a_certificate_of_this_authority(secured, tmp_path):
    foreign = create_authority(tmp_path).issue("services", 1, service=True)
    shutil.copy(secured.certs / "services" / "ca.crt", foreign)
    for options in ({}, {"tls": secured.certs / "south", "certified": False}, {"tls": foreign}):
        with channel(secured.address, **options) as link:
            assert outcome(AggregatorStub(link).Query, QUERY) == "UNAVAILABLE"


@pytest.mark.parametrize(("holder", "status"), [("south", "PERMISSION_DENIED"), ("services", "OK")])
def test_only_a_services_certificate_may_ask(secured, holder, status):
    aggregator, _, north, auditor = secured.services[:4]
    tls = secured.certs / holder
    with channel(aggregator.address, tls) as link:
        assert outcome(AggregatorStub(link).Query, QUERY) == status
        assert outcome(AggregatorStub(link).Watch, pb.WatchRequest()) == status
    with channel(north.address, tls, client_host("north")) as link:
        assert outcome(ClientStub(link).Predict, PredictRequest(pixels=PIXELS)) == status
        requests = iter([PredictRequest(pixels=PIXELS)])
        assert outcome(ClientStub(link).PredictStream, requests) == status
    with channel(auditor.address, tls) as link:
        assert outcome(AuditorStub(link).ListAudits, ListAuditsRequest()) == status


def test_a_client_joins_under_its_certificates_name_alone(secured):
    with FakeClient() as client:
        error = client.join(secured.address, declared("east"), tls=secured.certs / "south")
        assert "for 'south'" in error.details()


def test_a_clients_certificate_passes_for_no_other_peer(secured):
    with FakeClient(tls=secured.certs / "north") as other:
        assert other.join(secured.address, declared("south"), tls=secured.certs / "south") is None
        reply = secured.predict(png("red")).json()
        assert (reply["asked"], reply["answered"]) == (2, 1)
        with channel(f"127.0.0.1:{other.port}", secured.certs / "south") as link:
            assert outcome(ClientStub(link).Predict, PredictRequest()) == "UNAVAILABLE"
        assert other.calls == 0
    wait_for(lambda: "south" not in secured.clients())


def test_a_revoked_client_is_put_out_and_told_why(secured):
    assert run("certs", "issue", "west", cwd=secured.folder).returncode == 0
    tls = secured.certs / "west"
    west = secured.client("--model", secured.folder / "model", "--tls", tls)
    secured.wait_until_ready(2)
    assert run("certs", "revoke", "west", cwd=secured.folder).returncode == 0
    assert west.process.wait(PATIENCE) == 2
    assert "revoked" in west.log.splitlines()[-1]
    west.kill()
    secured.wait_until_ready(1)
    with FakeClient() as again:
        assert "revoked" in again.join(secured.address, declared("west"), tls=tls).details()


def test_a_revoked_service_is_refused(secured):
    authority = Authority(secured.certs)
    with channel(secured.address, authority.issue("old-gateway", 1, service=True)) as link:
        assert outcome(AggregatorStub(link).Query, QUERY) == "OK"
        authority.revoke("old-gateway")
        wait_for(lambda: outcome(AggregatorStub(link).Query, QUERY) == "UNAUTHENTICATED")


def test_a_revoked_service_is_refused_on_a_stream_that_it_holds(secured):
    authority = Authority(secured.certs)
    tls = authority.issue("old-aggregator", 1, service=True)
    with channel(secured.services[2].address, tls, client_host("north")) as link:
        requests = itertools.repeat(PredictRequest(pixels=PIXELS))
        replies = ClientStub(link).PredictStream(requests, timeout=PATIENCE)
        next(replies)
        authority.revoke("old-aggregator")
        with pytest.raises(grpc.RpcError, match="revoked"):
            collections.deque(replies, maxlen=0)


def test_an_authority_keeps_its_keys_private_and_overwrites_nothing(tmp_path):
    authority = create_authority(tmp_path)
    authority.issue("münchen", 1)
    assert {stat.S_IMODE(key.stat().st_mode) for key in tmp_path.glob("*/*.key")} == {0o600}
    with pytest.raises(InvalidInput, match="has an authority"):
        create_authority(tmp_path)
    for name in ("münchen", "../up", "authority", "", "x" * 65):
        with pytest.raises(InvalidInput):
            authority.issue(name, 1)
    with pytest.raises(NotFound, match="münchen"):
        authority.revoke("munich")


def test_a_wrong_folder_is_named_at_the_start(tmp_path):
    authority = create_authority(tmp_path / "ours")
    client, mixed, expired = (
        authority.issue(n, days) for n, days in zip("abc", [1, 1, 0], strict=True)
    )
    shutil.copy(client / "tls.key", mixed)
    with pytest.raises(InvalidInput, match="a client's certificate"):
        require_service(client)
    for folder, cause in [(mixed, "is not the key"), (expired, "expired")]:
        with pytest.raises(InvalidInput, match=cause):
            read_bundle(folder)
    create_authority(tmp_path / "theirs")
    shutil.copy(tmp_path / "theirs" / "authority" / "revoked.crl", client)
    with pytest.raises(BadFormat, match="another authority"):
        Revocations(client)
    assert "coinfer certs" in refusal(run("gateway", "--port", 0, "--tls", tmp_path))
