import httpx
import pytest
from pydantic import SecretStr

from coinfer.errors import InvalidInput, Overloaded
from coinfer.transport.access import ApiKey, presents
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.client_pb2_grpc import ClientStub
from coinfer_aggregator.servicer import SITE_METHODS
from coinfer_aggregator.settings import AggregatorSettings
from coinfer_client.budget import Budget
from tests.colours import colour_model, png
from tests.network import refusal, run
from tests.safety.conftest import JOIN, KEY, SERVICE
from tests.safety.peers import PIXELS, FakeClient, channel, declared, outcome, query
from tests.safety.wire import exchange


@pytest.mark.parametrize(
    "header", [None, "", "Bearer", "Bearer ke", "Bearer keys", "Basic key", "é"]
)
def test_only_the_whole_secret_is_accepted(header):
    assert presents("bearer key", SecretStr("key"))
    assert not presents(header, SecretStr("key"))


def test_every_route_of_the_api_wants_the_key(guarded):
    document = guarded.http.get("/openapi.json").json()
    assert document["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
    paths = document["paths"]
    with httpx.Client(
        base_url=guarded.url, headers={"authorization": f"Bearer {JOIN}"}
    ) as stranger:
        answered = {
            path
            for path, methods in paths.items()
            for method in methods
            if stranger.request(method, path).status_code != 401
        }
    probes = {"/healthz", "/readyz", "/metrics", "/v2/health/live", "/v2/health/ready"}
    assert answered - {"/"} == probes


def test_the_key_is_checked_before_the_body_is_sent(guarded):
    head = b"POST /v1/predict HTTP/1.1\r\nhost: localhost\r\ncontent-length: 900000\r\n\r\n"
    assert exchange(guarded, head).status == 401


def test_votes_audits_and_rules_need_the_operators_permission(guarded):
    replies = {
        "votes": guarded.predict(png("red"), explain=True),
        "audits": guarded.http.post("/v1/audits", json={}),
        "rules": guarded.http.put("/v1/rules/learned", content=b"rule"),
    }
    for permission, reply in replies.items():
        assert reply.status_code == 403
        assert f"--allow-{permission}" in reply.json()["error"]
    assert guarded.http.post("/v1/compare?answers=true", content=png("red")).status_code == 403
    for path in ("/v1/rules/learned", "/v1/audits", "/v1/audits/1", "/v1/audits/1/report.html"):
        assert guarded.http.get(path).status_code == 403


def test_the_aggregator_answers_services_alone(guarded):
    with channel(guarded.address) as link:
        stub = AggregatorStub(link)
        for method in pb.DESCRIPTOR.services_by_name["Aggregator"].methods:
            if method.name not in SITE_METHODS:
                request = getattr(pb, method.input_type.name)()
                request = iter([]) if method.client_streaming else request
                for token in (None, JOIN, KEY):
                    assert outcome(getattr(stub, method.name), request, token) == "UNAUTHENTICATED"
        assert outcome(stub.Query, query(), SERVICE) == "OK"


def test_a_client_of_a_guarded_network_answers_nobody_on_its_own_port(guarded):
    with channel(guarded.services[2].address) as link:
        predict, request = ClientStub(link).Predict, PredictRequest(pixels=PIXELS)
        outcomes = {outcome(predict, request, token) for token in (None, JOIN, SERVICE)}
    assert outcomes == {"UNAUTHENTICATED"}


@pytest.mark.parametrize("token", [None, SERVICE])
def test_joining_wants_the_join_token(guarded, token):
    with FakeClient() as client:
        assert "--join-token" in client.join(guarded.address, declared("south"), token).details()


def test_no_secret_reaches_a_log_or_a_metric(guarded):
    guarded.http.get("/v1/clients", headers={"authorization": f"Bearer {SERVICE}"})
    aggregator, _, client = guarded.services
    texts = [service.log for service in guarded.services]
    texts += [str(aggregator.metrics), str(client.metrics), guarded.http.get("/metrics").text]
    assert not any(secret in text for text in texts for secret in (KEY, JOIN, SERVICE))


@pytest.mark.parametrize(
    ("service", "flag"),
    [
        ("aggregator", "--join-token and --service-token"),
        ("gateway", "--api-key"),
        ("client", "--join-token"),
        ("auditor", "--service-token"),
    ],
)
def test_a_service_refuses_to_listen_unguarded_beyond_loopback(service, flag, tmp_path):
    line = refusal(run(service, "--host", "0.0.0.0", "--port", 0, cwd=tmp_path))
    assert flag in line
    assert "--insecure" in line


def test_secrets_that_would_guard_nothing_are_refused(tmp_path):
    (tmp_path / "empty").write_text("\n")
    for options in ({"api_key_file": tmp_path / "empty"}, {"api_key_file": tmp_path / "missing"}):
        with pytest.raises(InvalidInput, match="--api-key"):
            ApiKey(**options)
    with pytest.raises(InvalidInput, match="another --service-token"):
        AggregatorSettings(join_token="same", service_token="same")


def test_a_client_keeps_to_its_cap_and_stays_a_member(alone):
    model = colour_model(alone.folder / "capped", ["red", "green"])
    client = alone.serve(model, "--join-token", JOIN, "--max-queries", 3)
    alone.wait_until_ready(2)
    batches = [2, 2, 2, 2, 2, 1, 1]
    answered = [alone.predict(*[png("red")] * images).json()["answered"] for images in batches]
    assert answered == [2, 1, 1, 1, 1, 2, 1]
    assert client.stop() == 0
    alone.services.remove(client)


def test_a_cap_starts_afresh_each_period():
    now = 0
    budget = Budget(2, 60, lambda: now)
    budget.spend(2)
    with pytest.raises(Overloaded, match="try again in 60 s"):
        budget.spend(1)
    now = 60
    budget.spend(2)
