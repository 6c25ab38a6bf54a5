"""Ridge clients, an aggregator with an encoder and a gateway, as real processes."""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import coinfer
from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from coinfer.images.decoding import decode
from coinfer.models.encoder import Encoder
from coinfer.strategies.ridge.algebra import SHARPNESS, penalty_of
from coinfer.v1.aggregator_pb2 import FetchArtifactRequest, PutArtifactRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from tests.colours import colour_folder, colour_model, png
from tests.encoders import colour_encoder
from tests.network import PATIENCE, Network, environment, refusal, run, wait_for

QUERIES = [png(colour) for colour in ("red", "green", "blue", "yellow", (90, 140, 30))]
JOIN, SERVICE = ("--join-token", "join"), ("--service-token", "service")


def site(network, name, labels, *flags):
    data = colour_folder(network.folder / name, labels, seed=len(name))
    recipe = "--recipe", "ridge", "--epsilon", "inf", "--hold-out", 0
    return network.client("--data", data, "--name", name, *recipe, *JOIN, *flags)


def assert_pooled(network, encoder, *names):
    """The network answers as scikit-learn's ridge regression on these sites' images."""
    encode = Encoder(encoder.path).encode
    sets = [open_source(str(network.folder / name)).load("train", 16) for name in names]
    features = np.concatenate([encode(each.pixels) for each in sets]).astype(float)
    truths = np.array([each.labels[target] for each in sets for target in each.targets])
    labels = np.unique(truths)
    penalty = penalty_of(features.T @ features)
    pooled = Ridge(penalty, fit_intercept=False).fit(features, truths[:, None] == labels)
    odds = np.exp(SHARPNESS * pooled.predict(encode(np.array([decode(q, 16) for q in QUERIES]))))
    reply = network.predict(*QUERIES).json()
    assert (reply["rule"], reply["answered"]) == ("sum", len(names))
    given = [[each["probabilities"][label] for label in labels] for each in reply["predictions"]]
    np.testing.assert_allclose(given, odds / odds.sum(1, keepdims=True), atol=1e-3)


@pytest.fixture(scope="module")
def ridge(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("ridge")) as network:
        network.encoder = colour_encoder(network.folder / "encoder")
        network.aggregator("--encoder", network.encoder.path, *JOIN, *SERVICE)
        network.gateway("--allow-votes", *SERVICE)
        site(network, "north", ["red", "green"])
        site(network, "east", ["green", "blue"], "--encoder", network.encoder.digest)
        network.wait_until_ready(2)
        yield network


def test_the_network_answers_as_the_pooled_images_would(ridge):
    assert_pooled(ridge, ridge.encoder, "north", "east")
    assert {client["input"] for client in ridge.clients().values()} == {"features"}


def test_votes_and_the_other_rules_work(ridge):
    (green,) = ridge.predict(png("green"), explain=True).json()["predictions"]
    assert [vote["label"] for vote in green["votes"]] == ["green", "green"]
    assert sum(vote["weight"] for vote in green["votes"]) == pytest.approx(1, 1e-3)
    rules = ridge.http.post("/v1/compare", content=png("green")).json()["rules"]
    assert {name for name, each in rules.items() if "error" in each} == {"robust", "learned"}
    assert {each["labels"][0] for each in rules.values() if "labels" in each} == {"green"}


def test_a_serving_client_has_loaded_no_runtime(ridge):
    maps = Path(f"/proc/{ridge.services[2].process.pid}/maps").read_text()
    assert "onnxruntime" not in maps
    assert "torch" not in maps


@pytest.mark.parametrize(("token", "code"), [("join", "OK"), ("service", "OK"), ("", "UNAUTH")])
def test_the_encoder_takes_either_token(ridge, token, code):
    request = FetchArtifactRequest(
        artifact={"kind": "encoder", "name": "encoder.json", "digest": ridge.encoder.digest}
    )
    with grpc.insecure_channel(ridge.address) as channel:
        metadata = [("authorization", f"Bearer {token}")]
        call = AggregatorStub(channel).FetchArtifact(request, metadata=metadata)
        with contextlib.suppress(grpc.RpcError):
            list(call)
        assert call.code().name.startswith(code)


def test_nobody_gives_a_gram_matrix_in_another_clients_name(ridge):
    first = PutArtifactRequest(
        artifact={"kind": "contribution"}, client={"name": "north"}, secret="guessed"
    )
    with grpc.insecure_channel(ridge.address) as channel:
        give = AggregatorStub(channel).PutArtifact
        with pytest.raises(grpc.RpcError, match="belongs to another client"):
            give(iter([first]), metadata=[("authorization", "Bearer join")])


def test_local_encoding_sends_features_alone_and_gets_the_same(ridge, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sent = []
    with coinfer.connect(ridge.url) as network:
        usual = network.predict(QUERIES)
        network._transport._http.event_hooks["request"].append(lambda r: sent.append(r.read()))
        *local, bad = network.predict_each([*QUERIES, b"no image"], local=True)
    assert "image 5" in str(bad)
    assert any(sent)
    assert not any(b"PNG" in body or b"no image" in body for body in sent)
    for ours, theirs in zip(local, usual, strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-5)


def test_local_encoding_is_refused_where_nobody_takes_features(colours):
    with coinfer.connect(colours.url) as network, pytest.raises(InvalidInput, match="no encoder"):
        network.predict(png("red"), local=True)


@pytest.mark.parametrize(
    "features", [np.ones(32), np.full(32, np.nan), np.full(32, 1e30), np.zeros(31)]
)
def test_what_no_encoder_gives_is_refused(ridge, features):
    reply = ridge.predict(features.astype("<f4").tobytes(), encoder=ridge.encoder.digest)
    assert reply.status_code < 500
    assert "not features" in reply.json()["error"]


def test_only_the_offered_encoder_is_taken_and_given(ridge):
    assert ridge.predict(bytes(4 * 32), encoder="0" * 64).status_code == 400
    for path in [f"{'0' * 64}/encoder.json", f"{ridge.encoder.digest}/..%2Fother"]:
        assert ridge.http.get(f"/v1/encoder/{path}").status_code == 404


@pytest.mark.slow
def test_a_site_that_cannot_serve_is_told_why(ridge, colours):
    data = "--data", ridge.folder / "north", "--recipe", "ridge", "--state", ridge.state
    assert "--epsilon inf if you trust the operator" in refusal(run("client", *data))
    data += "--epsilon", "inf"
    assert "added up" in refusal(run("client", *data, "--label-only"))
    pinned = run("client", *data, *JOIN, "--aggregator", ridge.address, "--encoder", "0" * 64)
    assert pinned.returncode == 2
    assert ridge.encoder.digest in pinned.stderr.splitlines()[-1]
    alone = run("client", *data, "--aggregator", colours.address)
    assert "offers none" in alone.stderr.splitlines()[-1]


@pytest.mark.slow
def test_a_deployed_replica_copies_the_encoder_of_another(ridge, tmp_path):
    (tmp_path / "token").write_text(SERVICE[1])
    script = Path(__file__).parents[2] / "deploy/ensure_encoder.py"
    command = [sys.executable, script, tmp_path / "copy", ridge.address, "aggregator-1"]
    variables = {"COINFER_RECIPE": "ridge", "COINFER_SERVICE_TOKEN_FILE": str(tmp_path / "token")}
    subprocess.run(command, env=environment(**variables), check=True, timeout=PATIENCE)
    assert Encoder(tmp_path / "copy").digest == ridge.encoder.digest


@pytest.mark.slow
def test_a_backbone_shares_the_pass_and_joins_the_sum(ridge):
    data = colour_folder(ridge.folder / "south", ["yellow", "white"], 100)
    south = ridge.client("--data", data, "--name", "south", "--recipe", "backbone", *JOIN)
    try:
        ridge.wait_until_ready(3)
        assert ridge.clients()["south"]["input"] == "features"
        colours = ["red", "green", "blue", "yellow", "white"]
        reply = ridge.predict(*map(png, colours)).json()
        assert [each["label"] for each in reply["predictions"]] == colours
    finally:
        south.stop()
        ridge.wait_until_ready(2)


@pytest.mark.slow
def test_the_model_follows_sites_their_images_and_an_approved_encoder(network, tmp_path):
    first, second = (colour_encoder(tmp_path / f"encoder-{seed}", seed) for seed in (1, 2))
    aggregator = network.aggregator("--encoder", first.path)
    network.gateway()
    north, east = site(network, "north", ["red", "green"]), site(network, "east", ["yellow"])
    network.wait_until_ready(2)
    assert_pooled(network, first, "north", "east")
    east.kill()
    network.wait_until_ready(1)
    assert_pooled(network, first, "north")

    before = network.clients()["north"]["model_id"]
    colour_folder(tmp_path / "north", ["blue"], images=3)
    shutil.move(tmp_path / "north/red/5-0.png", tmp_path / "north/green/moved.png")
    north.process.send_signal(signal.SIGHUP)
    wait_for(lambda: network.clients()["north"]["model_id"] != before)
    assert "encoding 3 of 23 images" in north.log
    assert_pooled(network, first, "north")

    aggregator.stop()
    with network.under_load(png("red"), 1) as replies:
        aggregator = network.aggregator("--encoder", second.path)
        north.wait_for_log(f"give --encoder {second.digest!r}")
        assert not (network.state / "encoders" / second.digest).exists()
        aggregator.stop()
        aggregator = network.aggregator("--encoder", first.path)
        network.wait_until_ready(1)
        aggregator.stop()
        network.aggregator("--encoder", second.path)
        wait_for(lambda: network.http.get("/v1/encoder").json().get("digest") == second.digest)
        north.stop()
        assert second.digest in run(*north.arguments).stderr.splitlines()[-1]
        network.start(*north.arguments, "--encoder", second.digest)
        network.wait_until_ready(1)
    assert {r.json()["predictions"][0]["label"] for r in replies if r.is_success} <= {"red"}
    assert_pooled(network, second, "north")

    network.serve(colour_model(tmp_path / "west", ["white", "red"]))
    network.wait_until_ready(2)
    mixed = network.predict(png("white"), png("green")).json()["predictions"]
    assert [each["label"] for each in mixed] == ["white", "green"]
    (tmp_path / "green.png").write_bytes(png("green"))
    command = "predict", "--url", network.url, "--json", "--local", tmp_path / "green.png"
    local = json.loads(run(*command, XDG_CACHE_HOME=str(tmp_path)).stdout)
    assert (local["asked"], local["predictions"][0]["label"]) == (1, "green")


@pytest.mark.slow
def test_copies_and_twins_count_once_and_the_operator_is_told(network, tmp_path):
    encoder = colour_encoder(tmp_path / "encoder")
    aggregator = network.aggregator("--encoder", encoder.path)
    network.gateway()
    data = colour_folder(tmp_path / "north", ["red", "green"], seed=5)
    colour_folder(tmp_path / "plain", ["red", "green"], seed=5)
    for number in range(500):
        shutil.copy(data / "red/5-0.png", data / f"red/copy-{number}.png")
    north = site(network, "north", ["red", "green"])
    network.wait_until_ready(1)
    twin = network.client(*north.arguments[9:], "--name", "twin")
    twin.wait_for_log("serves the same model as 'north'")
    assert_pooled(network, encoder, "plain")
    assert "'north' warns: 500 of its 520 images are copies" in aggregator.log
    assert "500 of its 520 images" in run("clients", "--url", network.url).stdout
