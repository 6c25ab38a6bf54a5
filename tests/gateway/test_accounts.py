"""Keys, roles, quotas, tokens and the records, through real processes."""

import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

import coinfer
from coinfer.accounts.keys import add_key, revoke_key
from coinfer.accounts.usage import count_usage
from coinfer.accounts.users import User
from coinfer.errors import Overloaded
from coinfer_gateway.access_log import hashes_of
from coinfer_gateway.uploads import Upload
from coinfer_lab.chaos.oversized import json_of
from tests.colours import colour_model, png
from tests.gateway.issuer import Issuer
from tests.network import PATIENCE, Network, refusal, run, series, wait_for
from tests.safety.peers import FakeClient, answer, declared
from tests.safety.wire import exchange

SHARED = "shared-key-1d9c"
USERS = [User("ann"), User("bob", "analyst"), User("cat", "admin"), User("dan", quota=5)]


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Votes and rules are allowed, and audits are not."""
    with Network(tmp_path_factory.mktemp("accounts")) as net, Issuer() as net.issuer:
        net.file, net.log, net.record = (net.folder / n for n in ("keys", "access", "record"))
        net.keys = {user.name: add_key(net.file, user) for user in USERS}
        net.http.headers["authorization"] = f"Bearer {SHARED}"
        net.aggregator("--deadline", 120)
        net.gateway(
            *("--keys", net.file, "--api-key", SHARED, "--access-log", net.log),
            *("--allow-votes", "--allow-rules", "--max-queue", 16),
            *("--oidc-issuer", net.issuer.url, "--oidc-audience", "coinfer", "--oidc-quota", 50),
            *("--oidc-role-claim", "realm.groups", "--oidc-roles", "cn=lab=analyst, it=admin"),
        )
        net.serve(colour_model(net.folder / "north", ["red", "green"]), "--record", net.record)
        net.wait_until_ready(1)
        yield net


def call(net, key, path="/v1/account", content=None, method=None):
    headers = {"authorization": f"Bearer {net.keys.get(key, key)}"}
    method = method or ("POST" if content else "GET")
    return net.http.request(method, path, content=content, headers=headers)


def line_of(net, reply):
    request_id = reply.headers["x-request-id"]
    (line,) = [line for line in net.log.read_text().splitlines() if request_id in line]
    return json.loads(line)


def test_a_role_and_a_switch_must_both_allow(net):
    def statuses(name):
        return [
            call(net, name, "/v1/predict", png("red")).status_code,
            call(net, name, "/v1/clients").status_code,
            call(net, name, "/v1/predict?explain=true", png("red")).status_code,
            call(net, name, "/v1/compare?answers=true", png("red")).status_code,
            call(net, name, "/v1/rules/learned", b"no rule", "PUT").status_code,
            call(net, name, "/v1/calibration", b"no calibration", "PUT").status_code,
            call(net, name, "/v1/calibration", method="DELETE").status_code,
            call(net, name, "/v1/audits").status_code,
        ]

    assert statuses("ann") == [200, 200, 403, 403, 403, 403, 403, 403]
    assert statuses("bob") == [200, 200, 200, 200, 403, 403, 403, 403]
    assert statuses("cat") == statuses(SHARED) == [200, 200, 200, 200, 400, 400, 200, 403]
    assert statuses("nobody") == [401] * 8
    assert call(net, "bob").json()["allowed"] == ["votes"]


def test_a_calibration_may_be_large(net):
    """One from 500 images has about 80 kB."""
    content = b'{"format_version": 1, "rule": "auto", "calibrations": []}'.ljust(200_000)
    assert call(net, "cat", "/v1/calibration", content, "PUT").json() == {"aggregators": 1}


def test_keys_come_and_go_with_no_restart(net):
    added = run("keys", "add", "eve", "--keys", net.file, "--role", "analyst", "--quota", 9)
    (key,) = added.stdout.splitlines()
    wait_for(lambda: call(net, key).is_success)
    listed = json.loads(run("keys", "list", "--json", COINFER_KEYS=str(net.file)).stdout)["keys"]
    assert [listed[-1][field] for field in ("name", "role", "quota")] == ["eve", "analyst", 9]
    assert run("keys", "revoke", "eve", "--keys", net.file).returncode == 0
    wait_for(lambda: call(net, key).status_code == 401)


def test_a_damaged_file_keeps_the_last_good_keys(net):
    def is_stale():
        return series(f"{net.url}/metrics")["coinfer_gateway_keys_stale",]

    good = net.file.read_bytes()
    net.file.write_bytes(b"")
    wait_for(is_stale)
    assert (call(net, "ann").status_code, call(net, "nobody").status_code) == (200, 401)
    assert "damaged" in refusal(run("gateway", "--port", 0, "--keys", net.file))
    net.file.write_bytes(good)
    wait_for(lambda: not is_stale())


def test_a_quota_counts_the_images_that_are_answered(net):
    assert call(net, "dan", "/v1/predict", b"no image").status_code == 415
    assert call(net, "dan", "/v1/predict", json_of(png("red"), 6)).status_code == 413
    assert call(net, "dan", "/v1/compare", json_of(png("red"), 2)).status_code == 200
    with coinfer.connect(net.url, net.keys["dan"]) as dan:
        assert dan.account().quota_left == 3
        answers = []
        with pytest.raises(Overloaded, match="quota of 5") as refused:
            answers.extend(dan.predict_each([png("red")] * 4))
    assert len(answers) == 3
    assert 3600 - PATIENCE < refused.value.retry_after <= 3600
    assert refused.value.request_id in net.log.read_text()
    assert call(net, "ann", "/v1/predict", png("red")).status_code == 200


def test_the_queue_is_shared_by_key_and_not_by_address(net):
    release, queued = threading.Event(), ("coinfer_gateway_queued_images",)
    with FakeClient() as slow, ThreadPoolExecutor(5) as pool:
        slow.reply = lambda images: release.wait(PATIENCE) and answer(images)
        assert slow.join(net.address, declared("slow")) is None
        net.wait_until_ready(2)
        ask = "/v1/predict", json_of(png("red"), 4)
        replies = [pool.submit(call, net, "ann", *ask) for _ in range(4)]
        wait_for(lambda: series(f"{net.url}/metrics")[queued] == 16)
        assert call(net, "ann", *ask).status_code == 429
        replies.append(pool.submit(call, net, "bob", *ask))
        wait_for(lambda: replies[-1].done() or series(f"{net.url}/metrics")[queued] == 20)
        release.set()
        assert [reply.result().status_code for reply in replies] == [200] * 5
    net.wait_until_ready(1)
    alone = call(net, "ann", *ask)
    assert alone.json()["cohort_id"] != replies[0].result().json()["cohort_id"]


def test_an_answer_can_be_traced_from_its_reply_to_every_log(net):
    key = add_key(net.file, User("fay"))
    wait_for(lambda: call(net, key).is_success)
    with coinfer.connect(net.url, key) as fay:
        red, _ = fay.predict([png("red"), png("green")])
        (north,) = fay.clients()
    line = line_of(net, httpx.Response(200, headers={"x-request-id": red.request_id}))
    assert (line["user"], line["route"], line["status"]) == ("fay", "/v1/predict", 200)
    assert (line["rule"], line["cohort_id"]) == (red.rule, red.cohort_id)
    assert line["clients"] == [{"name": "north", "model_id": north.model_id}]
    assert [(image["sha256"], image["label"]) for image in line["images"]] == [
        (hashlib.sha256(png(colour)).hexdigest(), colour) for colour in ("red", "green")
    ]
    assert line["images"][0]["decision"] == red.decision
    for service in (net.services[0], net.services[2]):
        service.wait_for_log(red.request_id)
    wait_for(lambda: red.request_id in net.record.read_text())
    row = {"user": "fay", "client": "north", "requests": 1, "answered": 2, "unanswered": 0}
    assert row in count_usage([net.log], ["user", "client"])
    assert '"fay","north",1,2,0' in run("usage", net.record, "--by", "user,client", "--csv").stdout


def test_an_image_may_be_hashed_as_b2sum_does():
    (hashed,) = hashes_of([Upload("name", b"abc")], "blake2b")
    assert hashed["blake2b"].startswith("ba80a53f981c4d0d6a2797b69f12f6e9")


def test_every_refusal_is_recorded_with_no_secret(net):
    key = add_key(net.file, User("gus"))
    revoke_key(net.file, "gus")
    files = {"image": ("patient-4711.png", b"no image")}
    replies = {
        401: call(net, key, f"/v1/{key}?key={key}"),
        403: call(net, "ann", "/v1/audits"),
        404: net.http.get('/"\u2028%0a%ff'),
        415: net.http.post("/v1/predict", files=files, headers={"x-request-id": "mine-1"}),
        400: exchange(net, b"no HTTP\r\n\r\n"),
        413: exchange(net, b"GET / HTTP/1.1\r\nx: " + b"y" * 300_000),
    }
    assert [line_of(net, reply)["status"] for reply in replies.values()] == list(replies)
    assert line_of(net, replies[403])["user"] == "ann"
    assert line_of(net, replies[415])["caller_request_id"] == "mine-1"
    for secret in (key, SHARED, "patient-4711", *net.keys.values()):
        assert secret not in net.log.read_text() + net.services[1].log


def test_no_answer_leaves_while_the_disk_is_full(net):
    net.log.rename(rotated := net.folder / "access.1")
    net.log.symlink_to("/dev/full")
    try:
        for _ in range(2):
            reply = net.predict(png("red"))
            assert (reply.status_code, "access log" in reply.json()["error"]) == (503, True)
        assert [net.http.get(path).status_code for path in ("/readyz", "/healthz")] == [503, 200]
    finally:
        net.log.unlink()
    wait_for(lambda: net.http.get("/readyz").is_success)
    assert line_of(net, net.predict(png("red")))["status"] == 200
    assert series(f"{net.url}/metrics")["coinfer_gateway_unrecorded_requests_total",] == 5
    assert net.services[1].log.count("No space left") == 1
    assert all(map(json.loads, rotated.read_bytes().splitlines()))


def test_a_gateway_may_be_told_to_answer_all_the_same(net, network):
    network.gateway("--aggregator", net.address, "--access-log", "/dev/full", "--answer-unrecorded")
    network.wait_until_ready(1)
    assert network.predict(png("red")).status_code == 200


@pytest.mark.parametrize(
    ("groups", "role"),
    [
        *[(None, "user"), (["admin"], "user"), ("it trainee", "user")],
        *[("cn=lab", "analyst"), (["cn=lab", "it", 7], "admin")],
    ],
)
def test_a_tokens_claim_gives_its_role(net, groups, role):
    token = net.issuer.token(realm={"groups": groups})
    account = call(net, token).json()
    assert (account["name"], account["role"], account["quota"]) == ("oidc:dana", role, 50)
    assert line_of(net, call(net, token, "/v1/predict", png("red")))["user"] == "oidc:dana"
    assert token not in net.log.read_text()


def test_a_token_that_is_not_the_issuers_for_this_gateway_now_is_refused(net):
    token = net.issuer.token
    for given, cause in [
        (token(exp=time.time() - 60), "expired"),
        (token(exp=None), "lacks"),
        (token(nbf=time.time() + 600), "not valid yet"),
        (token(aud="other"), "audience"),
        (token(iss=net.issuer.url + "2"), "another issuer"),
        (token(sub="a\nb"), "'sub'"),
        (token(rsa.generate_private_key(65537, 2048)), "signed by none"),
        (token("s" * 32, "HS256"), "cannot be verified"),
        (token(algorithm="none"), "cannot be verified"),
        ("a.b.c", "cannot be verified"),
        ("W1tb" * 9000 + ".e30.", "cannot be verified"),
    ]:
        reply = call(net, given)
        assert (reply.status_code, cause in reply.json()["error"]) == (401, True), cause


@pytest.mark.slow
def test_the_issuer_may_change_its_keys_or_be_down(net):
    old = net.issuer.token()
    assert call(net, old).is_success
    net.issuer.is_down = True
    known = net.issuer.token(sub="eli")
    net.issuer.rotate()
    wait_for(lambda: call(net, net.issuer.token()).status_code == 503)
    assert call(net, known).is_success
    net.issuer.is_down = False
    wait_for(lambda: call(net, net.issuer.token()).is_success)
    assert call(net, old).status_code == 401
