import collections
import json
import shutil
import ssl
import stat
from datetime import UTC, datetime

import grpc
import httpx
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from coinfer.errors import BadFormat, InvalidInput, NotFound
from coinfer.sdk.transport import Transport
from coinfer.transport.addresses import free_port
from coinfer.transport.tls.authority import Authority, _revocation_list, create_authority
from coinfer.transport.tls.identity import (
    AUDITOR_HOST,
    SERVICE_HOST,
    client_host,
    identity_of,
    read_bundle,
    require_role,
)
from coinfer.transport.tls.requests import make_request, read_request
from coinfer.transport.tls.revocations import Revocations
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.auditor_pb2 import AuditRequest
from coinfer.v1.auditor_pb2_grpc import AuditorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.client_pb2_grpc import ClientStub
from tests.colours import colour_model, png
from tests.network import PATIENCE, Network, refusal, run, wait_for
from tests.safety.peers import PIXELS, FakeClient, channel, declared, outcome, presenting, query

EXPIRY = "coinfer_certificate_expiry_timestamp_seconds"
QUERY = query()


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Certificates alone guard it. Each service has its own role, and the one client, `north`,
    made its own key."""
    with Network(tmp_path_factory.mktemp("secured")) as network:
        network.certs = certs = network.folder / "certs"
        assert run("certs", "authority", "south", cwd=network.folder).returncode == 0
        authority, site = Authority(certs), network.folder / "site"
        signed = authority.issue("north", 1, key=read_request(make_request("north", site)))
        assert not (signed / "tls.key").exists()
        shutil.copytree(signed, site, dirs_exist_ok=True)
        network.url = network.url.replace("http", "https")
        trust = ssl.create_default_context(cafile=certs / "services" / "ca.crt")
        network.http.close()
        network.http = httpx.Client(base_url=network.url, verify=trust, timeout=PATIENCE)
        port = free_port()
        network.aggregator("--tls", certs / "services")
        network.gateway(
            *(
                "--tls",
                authority.issue("gateway", 365, "gateway"),
                "--auditor",
                f"127.0.0.1:{port}",
            ),
            *("--allow-audits", "--allow-rules"),
        )
        model = colour_model(network.folder / "model", ["red", "green"])
        network.client("--model", model, "--tls", site)
        places = ["--port", port, "--aggregator", network.address, "--state", network.state]
        tls = "--tls", authority.issue("auditor", 365, "auditor")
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
    foreign = create_authority(tmp_path).issue("services", 1, role="service")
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
    with channel(auditor.address, tls, AUDITOR_HOST) as link:
        assert outcome(AuditorStub(link).ListAudits, AuditRequest()) == status


@pytest.mark.parametrize(
    ("role", "refused"),
    [
        ("gateway", "Relay Predict fetch-set"),
        (
            "auditor",
            "Predict Snapshot ListAudits votes fetch-set fetch-rule put-rule put-calibration",
        ),
    ],
)
def test_the_gateway_and_the_auditor_may_do_only_their_own_work(secured, role, refused):
    aggregator, _, north, auditor = secured.services[:4]
    tls, statuses = secured.certs / role, {}
    with channel(aggregator.address, tls) as link:
        stub = AggregatorStub(link)
        for method in pb.DESCRIPTOR.services_by_name["Aggregator"].methods:
            if not method.client_streaming:
                request = getattr(pb, method.input_type.name)()
                statuses[method.name] = outcome(getattr(stub, method.name), request)
        statuses["votes"] = outcome(stub.Query, query(explain=True))
        fetch = pb.FetchArtifactRequest(artifact={"kind": "rule", "name": "learned"})
        statuses["fetch-rule"] = outcome(stub.FetchArtifact, fetch)
        fetch.artifact.kind = "calibration set"
        statuses["fetch-set"] = outcome(stub.FetchArtifact, fetch)
        for kind in ("rule", "calibration"):
            put = pb.PutArtifactRequest(artifact={"kind": kind, "digest": "0" * 64})
            statuses[f"put-{kind}"] = outcome(stub.PutArtifact, iter([put]))
        assert outcome(stub.Query, QUERY) == "OK"
    with channel(north.address, tls, client_host("north")) as link:
        statuses["Predict"] = outcome(ClientStub(link).Predict, PredictRequest(pixels=PIXELS))
    with channel(auditor.address, tls, AUDITOR_HOST) as link:
        statuses["ListAudits"] = outcome(AuditorStub(link).ListAudits, AuditRequest())
    assert {name for name, s in statuses.items() if s == "PERMISSION_DENIED"} == {*refused.split()}
    with FakeClient() as client:
        assert "cannot join" in client.join(secured.address, declared(role), tls=tls).details()
    assert f"the role {role}" in aggregator.log
    for other in {"gateway", "auditor", "service", "client"} - {role}:
        with pytest.raises(InvalidInput, match=f"--role {other}"):
            require_role(tls, other)


def test_an_auditor_is_recorded_as_itself_and_does_no_sites_work(secured):
    aggregator, _, north = secured.services[:3]
    tls = secured.certs / "auditor"
    request = PredictRequest(pixels=PIXELS, model_id=secured.clients()["north"]["model_id"])
    request.origins.add(user="ann", images=1, request_ids=["id-4711"])
    before = aggregator.log.count("'(auditor)' asked")
    with channel(aggregator.address, tls) as link:
        stub = AggregatorStub(link)
        assert outcome(stub.Relay, pb.RelayRequest(client="north", predict=request)) == "OK"
        given = pb.PutArtifactRequest(artifact={"kind": "contribution"})
        assert outcome(stub.PutArtifact, iter([given])) == "PERMISSION_DENIED"
        assert outcome(stub.Work, iter([])) == "PERMISSION_DENIED"
    wait_for(lambda: aggregator.log.count("'(auditor)' asked") > before)
    north.wait_for_log("'(auditor)' asked")
    assert "'ann'" not in north.log + aggregator.log


def test_an_auditor_cannot_pass_for_an_aggregator(secured):
    with channel(secured.services[3].address, secured.certs / "services") as link:
        assert outcome(AuditorStub(link).ListAudits, AuditRequest()) == "UNAVAILABLE"


def test_a_certificate_near_its_end_is_told_to_its_holder_and_the_operator(secured):
    aggregator, gateway, north = secured.services[:3]
    ends = read_bundle(secured.folder / "site").identity.expires.timestamp()
    for service in (aggregator, north):
        assert service.log.count("the certificate of 'north' expires") == 1
        assert service.metrics[EXPIRY, "north"] == ends
    assert "expires" not in gateway.log


def test_a_client_joins_under_its_certificates_name_alone(secured):
    with FakeClient() as client:
        error = client.join(secured.address, declared("east"), tls=secured.certs / "south")
        assert "for 'south'" in error.details()
    assert "refused 'east' from 127.0.0.1: this certificate is for" in secured.services[0].log


def test_a_clients_certificate_passes_for_no_other_peer(secured):
    for expected in (SERVICE_HOST, client_host("south")):
        with channel(secured.services[2].address, secured.certs / "services", expected) as link:
            assert outcome(ClientStub(link).Predict, PredictRequest()) == "UNAVAILABLE"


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
    with channel(secured.address, authority.issue("old-gateway", 1, role="service")) as link:
        assert outcome(AggregatorStub(link).Query, QUERY) == "OK"
        authority.revoke("old-gateway")
        wait_for(lambda: outcome(AggregatorStub(link).Query, QUERY) == "UNAUTHENTICATED")


def test_a_revoked_service_is_refused_on_a_stream_that_it_holds(secured):
    authority = Authority(secured.certs)
    tls = authority.issue("old-aggregator", 1, role="service")
    with channel(secured.address, tls) as link:
        watch = AggregatorStub(link).Watch
        replies = watch(pb.WatchRequest(), metadata=presenting(None), timeout=PATIENCE)
        next(replies)
        authority.revoke("old-aggregator")
        with pytest.raises(grpc.RpcError, match="revoked"):
            collections.deque(replies, maxlen=0)


@pytest.mark.slow
def test_every_certificate_is_renewed_with_no_restart(secured):
    aggregator, gateway, north, _ = secured.services[:4]
    authority, site = Authority(secured.certs), secured.folder / "site"
    host, port = gateway.address.split(":")
    names = "services", "gateway", "auditor", "north"
    old = [holder.serial for holder in authority.holders() if holder.name in names]

    def served():
        return identity_of(ssl.get_server_certificate((host, int(port))).encode())

    shutil.copy(secured.certs / "south" / "tls.crt", site)
    north.wait_for_log("what was read before stays in use")
    with secured.under_load(png("red"), 2) as replies:
        assert run("certs", "renew", "gateway", "--days", 700, cwd=secured.folder).returncode == 0
        authority.renew("services", 700)
        authority.renew("auditor", 700)
        wait_for(lambda: gateway.log.count("following") == 2 and served().serial not in old)
    assert {reply.status_code for reply in replies} == {200}
    shutil.copy(authority.renew("north", 700), site)
    wait_for(lambda: north.log.count("joined the aggregator") == 2)

    # In place of waiting for the earlier ones to expire.
    old.append(read_bundle(probe := authority.issue("probe", 1, "gateway")).identity.serial)
    revoked = [x509.RevokedCertificateBuilder(each, datetime.now(UTC)).build() for each in old]
    listing = _revocation_list(authority._certificate, authority._key, revoked)
    (secured.certs / "services" / "revoked.crl").write_bytes(listing)
    with channel(secured.address, probe) as link:
        wait_for(lambda: outcome(AggregatorStub(link).Query, QUERY) == "UNAUTHENTICATED")
    secured.wait_until_ready(1)
    assert (
        secured.predict(png("red")).status_code == secured.http.get("/v1/audits").status_code == 200
    )
    ends = {holder.name: holder.expires.timestamp() for holder in authority.holders()}
    assert [aggregator.metrics[EXPIRY, name] for name in ("services", "north")] == [
        ends["services"],
        ends["north"],
    ]
    assert "lost the aggregator" not in gateway.log


def test_a_signing_request_gives_its_key_and_nothing_else(tmp_path):
    def request(bits, encoding):
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "services")])
        role = x509.SubjectAlternativeName([x509.DNSName("services.coinfer.internal")])
        builder = x509.CertificateSigningRequestBuilder(name).add_extension(role, False)
        signed = builder.sign(rsa.generate_private_key(65537, bits), hashes.SHA256())
        (file := tmp_path / "request").write_bytes(signed.public_bytes(encoding))
        return file

    authority = create_authority(tmp_path)
    folder = authority.issue("east", 1, key=read_request(request(2048, serialization.Encoding.DER)))
    holder = identity_of((folder / "tls.crt").read_bytes())
    assert (holder.name, holder.role) == ("east", "client")
    for file, cause in [
        (request(1024, serialization.Encoding.PEM), "2048"),
        (folder / "ca.crt", "no signing"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            read_request(file)
    with pytest.raises(InvalidInput, match="stand for roles"):
        authority.issue("gateway", 1, "gateway", ["services.coinfer.internal"])
    with pytest.raises(InvalidInput, match="not empty"):
        make_request("east", folder)
    authority.revoke("east")
    with pytest.raises(NotFound):
        authority.renew("east", 1)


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
    with pytest.raises(InvalidInput, match="the role client"):
        require_role(client, "service")
    for folder, cause in [(mixed, "is not the key"), (expired, "expired")]:
        with pytest.raises(InvalidInput, match=cause):
            read_bundle(folder)
    create_authority(tmp_path / "theirs")
    shutil.copy(tmp_path / "theirs" / "authority" / "revoked.crl", client)
    with pytest.raises(BadFormat, match="another authority"):
        Revocations(client)
    assert "coinfer certs" in refusal(run("gateway", "--port", 0, "--tls", tmp_path))
