import shutil
import signal
import time

import pytest

from coinfer.transport.addresses import free_port
from coinfer.v1.aggregator_pb2 import RelayRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from coinfer.v1.client_pb2 import PredictRequest
from coinfer.v1.client_pb2_grpc import ClientStub
from tests.colours import colour_model, png
from tests.network import PATIENCE, run, wait_for
from tests.safety.peers import PIXELS, channel, outcome, query


def asked(address):
    """The classes of an aggregator's answer, or none while it cannot answer."""
    with channel(address) as link:
        ask = AggregatorStub(link).Query
        return outcome(ask, query()) == "OK" and set(ask(query()).labels)


def test_a_client_answers_alike_on_its_port_and_its_stream_and_leaves_with_no_failed_query(network):
    network.aggregator(), network.gateway()
    model = colour_model(network.folder / "model", ["red", "green"])
    dialling = network.client("--model", model, "--name", "out")
    network.client("--model", model, "--name", "other")
    network.wait_until_ready(2)
    request = PredictRequest(pixels=PIXELS, model_id=network.clients()["out"]["model_id"])
    with channel(network.address) as link, channel(dialling.address) as direct:
        relayed = AggregatorStub(link).Relay(RelayRequest(client="out", predict=request)).outputs
        own = ClientStub(direct).Predict(request)
    assert [each.data for each in relayed[:2]] == [own.probabilities.data, own.confidence.data]
    with network.under_load(png("red")) as replies:
        wait_for(lambda: len(replies) > 8)
        assert dialling.stop() == 0
        network.wait_until_ready(1)
    assert {(r.json()["asked"], r.json()["answered"]) for r in replies} <= {(2, 2), (1, 1)}
    assert "'out' is gone: it left" in network.services[0].log
    assert not any("Traceback" in service.log for service in network.services)


def test_a_client_stays_where_its_token_and_its_model_are_accepted(network):
    strict, roomy, closed = addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
    for address, flags in [
        (strict, ["--join-token", "old", "--max-classes", 2]),
        (roomy, ["--join-token", "new", "--previous-join-token", "old"]),
        (closed, ["--join-token", "new"]),
    ]:
        network.aggregator(*flags, port=address.split(":")[1])
    model = colour_model(network.folder / "model", ["red", "green"])
    client = network.serve(model, "--aggregator", ",".join(addresses), "--join-token", "old")
    client.wait_for_log("refuses this client: the --join-token is missing or wrong")
    wait_for(lambda: asked(strict) == asked(roomy) == {"red", "green"})

    shutil.rmtree(model)
    colour_model(model, ["red", "green", "blue"])
    client.process.send_signal(signal.SIGHUP)
    client.wait_for_log("refuses the new model")
    wait_for(lambda: asked(roomy) == {"red", "green", "blue"})
    wait_for(lambda: asked(strict) == {"red", "green"})
    assert "is gone" not in network.services[0].log
    assert client.stop() == 0

    nowhere = run("client", "--model", model, "--aggregator", closed, "--join-token", "old")
    assert (nowhere.returncode, "--join-token" in nowhere.stderr.splitlines()[-1]) == (2, True)


def test_a_spent_cap_gives_a_true_wait_and_a_request_that_can_never_fit_says_so(network):
    network.aggregator(), network.gateway()
    network.serve(colour_model(network.folder / "north", ["red"]), "--max-queries", 3)
    network.wait_until_ready(1)
    statuses = [network.predict(*[png("red")] * images).status_code for images in (4, 2, 2, 1)]
    assert statuses == [413, 200, 429, 200]
    wait_for(lambda: network.clients()["north"]["state"] == "suspended")
    refused = network.predict(png("red"))
    assert refused.status_code == 429
    assert 3600 - PATIENCE < int(refused.headers["retry-after"]) <= 3600


@pytest.mark.slow
@pytest.mark.parametrize("frozen", ["aggregator", "client"])
def test_a_freeze_that_is_shorter_than_the_deadline_fails_no_query(network, frozen):
    services = {"aggregator": network.aggregator("--deadline", 30), "gateway": network.gateway()}
    services["client"] = network.serve(colour_model(network.folder / "north", ["red"]))
    network.wait_until_ready(1)
    with network.under_load(png("red")) as replies:
        services[frozen].process.send_signal(signal.SIGSTOP)
        time.sleep(6)
        services[frozen].process.send_signal(signal.SIGCONT)
        before = len(replies)
        wait_for(lambda: len(replies) > before + 20)
    assert {reply.status_code for reply in replies} == {200}
    assert "is gone" not in services["aggregator"].log


def test_the_join_port_has_ordinary_tls_and_admits_nothing_but_clients(network):
    certs, port = network.folder / "certs", free_port()
    assert not run("certs", "authority", "--certs", certs, "--gateway-host", "localhost").returncode
    own = certs / "services"
    files = ["--join-cert", own / "tls.crt", "--join-key", own / "tls.key"]
    aggregator = network.aggregator("--tls", own, "--join-token", "j", "--join-port", port, *files)
    network.serve(
        colour_model(network.folder / "north", ["red"]),
        *("--aggregator", f"localhost:{port}", "--aggregator-ca", own / "ca.crt"),
        *("--join-token", "j"),
    )
    aggregator.wait_for_log("'north' serves the model")
    request = query()
    with channel(network.address, own) as link:
        assert AggregatorStub(link).Query(request).clients == ["north"]
    with channel(f"127.0.0.1:{port}", own) as link:
        tried = {outcome(AggregatorStub(link).Query, request, token) for token in (None, "j")}
        assert tried == {"UNAUTHENTICATED"}
