"""Who may move an artifact, and replicas that catch up with each other."""

import pytest

from coinfer.transport.addresses import free_port
from coinfer.v1.aggregator_pb2 import FetchArtifactRequest, PutArtifactRequest
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from tests.colours import colour_model, png, shade_folder
from tests.network import run
from tests.safety.conftest import JOIN, SERVICE
from tests.safety.peers import channel, outcome


@pytest.mark.parametrize(
    ("token", "allowed"),
    [
        (None, ""),
        (JOIN, "fetch-encoder put-contribution"),
        (
            SERVICE,
            "fetch-encoder fetch-classes fetch-rule fetch-calibration "
            "put-rule put-calibration put-contribution fetch-set put-set",
        ),
    ],
)
def test_access_goes_by_kind_and_nobody_fetches_a_contribution(guarded, token, allowed):
    outcomes = {}
    with channel(guarded.address) as link:
        stub = AggregatorStub(link)
        for kind in (
            "encoder",
            "classes",
            "rule",
            "calibration",
            "calibration set",
            "contribution",
        ):
            artifact = {"kind": kind, "name": "learned", "digest": "0" * 64}
            fetch, put = (
                FetchArtifactRequest(artifact=artifact),
                PutArtifactRequest(artifact=artifact),
            )
            outcomes[f"fetch-{kind.split()[-1]}"] = outcome(stub.FetchArtifact, fetch, token)
            outcomes[f"put-{kind.split()[-1]}"] = outcome(stub.PutArtifact, iter([put]), token)
    refusals = "UNAUTHENTICATED", "PERMISSION_DENIED"
    assert {call for call, code in outcomes.items() if code not in refusals} == {*allowed.split()}
    assert "OK" not in outcomes.values()


@pytest.mark.slow
def test_a_replica_that_is_new_or_was_down_fetches_what_it_lacks(network):
    ports = [free_port(), free_port()]
    network.address = ",".join(f"127.0.0.1:{port}" for port in ports)

    def replica(number):
        return network.aggregator("--state", network.folder / f"state-{number}", port=ports[number])

    def calibrate(*flags):
        result = run("calibrate", "--url", network.url, *flags, cwd=network.folder)
        assert result.returncode == 0, result.stderr

    def decisions(replies):
        return {reply.json()["predictions"][0]["decision"] for reply in replies}

    first, _ = replica(0), network.gateway("--allow-rules")
    network.serve(colour_model(network.folder / "model", ["green", "blue"]))
    network.wait_until_ready(1)
    calibrate("--data", shade_folder(network.folder / "shades", ["green", "blue"]))
    with network.under_load(png("blue"), 2) as replies:
        second = replica(1)
        second.wait_for_log("copied the calibration of 'auto'")
        second.wait_for_log("serves the model")
        second.wait_for_log("asked")
        first.stop()
    assert decisions([*replies, network.predict(png("blue"))]) == {"sure"}

    calibrate("--remove")
    with network.under_load(png("blue"), 2) as replies:
        first = replica(0)
        first.wait_for_log("removed the calibration of 'auto'")
        first.wait_for_log("asked")
    assert decisions(replies) == {"uncalibrated"}
    assert not list(network.folder.glob("state-*/rules/*/calibration.json"))
