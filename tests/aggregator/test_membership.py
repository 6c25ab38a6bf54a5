import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.colours import colour_model, png
from tests.network import wait_for


def test_a_client_joins_and_is_killed_three_times_under_load_and_no_query_fails(network):
    aggregator, gateway = network.aggregator(), network.gateway()
    wait_for(lambda: "following" in gateway.log)
    refused = network.predict(png("red"))
    assert (refused.status_code, network.http.get("/readyz").status_code) == (503, 503)
    assert "no client is ready" in refused.json()["error"]
    steady = network.serve(colour_model(network.folder / "steady", ["red", "green"]))
    visitor = colour_model(network.folder / "visitor", ["blue"], size=64)
    network.wait_until_ready(1)

    def has_series():
        return any("visitor" in key for key in aggregator.metrics)

    with network.under_load(png("red")) as replies:
        for _ in range(3):
            client = network.serve(visitor)
            network.wait_until_ready(2)
            reply = network.predict(png("blue")).json()
            assert (reply["answered"], reply["predictions"][0]["label"]) == (2, "blue")
            assert has_series()
            client.kill()
            wait_for(lambda: "visitor" not in network.clients())
            assert not has_series()
    assert {reply.status_code for reply in replies} == {200}
    assert {reply.json()["predictions"][0]["label"] for reply in replies} == {"red"}
    assert aggregator.metrics["coinfer_aggregator_members", "ready"] == 1
    assert steady.metrics["coinfer_client_requests_total", "Predict"] >= 3
    assert [service.stop() for service in (steady, gateway, aggregator)] == [0, 0, 0]
    assert not any("Traceback" in service.log for service in network.services)


def test_the_grpc_services_have_health_checks_and_reflection(colours):
    aggregator, _, client, *_ = colours.services
    for service, name in [(aggregator, "coinfer.v1.Aggregator"), (client, "coinfer.v1.Client")]:
        with grpc.insecure_channel(service.address) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            for subject in ("", name):
                request = health_pb2.HealthCheckRequest(service=subject)
                assert check(request).status == health_pb2.HealthCheckResponse.SERVING
            reflect = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
            (reply,) = reflect(iter([reflection_pb2.ServerReflectionRequest(list_services="")]))
            assert name in [found.name for found in reply.list_services_response.service]
