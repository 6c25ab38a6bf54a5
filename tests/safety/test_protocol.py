"""Services of two protocol versions refuse each other, and name both."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from coinfer.transport.protocol import PROTOCOL
from coinfer.v1 import aggregator_pb2 as pb
from coinfer.v1.aggregator_pb2_grpc import AggregatorStub
from tests.colours import colour_model, png
from tests.network import PATIENCE, run
from tests.safety.peers import channel

VERSIONS = pytest.mark.parametrize("stated", [0, PROTOCOL + 1])


def names_both(text, stated):
    return f"protocol {stated or 1}," in text and f"protocol {PROTOCOL};" in text


@VERSIONS
def test_an_aggregator_refuses_a_client_and_a_gateway_of_another(colours, stated):
    headers = [("coinfer-protocol", str(stated))] * bool(stated)
    with channel(colours.address) as link:
        stub = AggregatorStub(link)
        for method, request in [(stub.Join, iter([])), (stub.Watch, pb.WatchRequest())]:
            with pytest.raises(grpc.RpcError) as refused:
                next(method(request, metadata=headers, timeout=PATIENCE))
            assert names_both(refused.value.details(), stated)
    assert names_both(colours.services[0].log, stated)


@VERSIONS
def test_a_client_and_a_gateway_refuse_an_aggregator_of_another(network, stated):
    def greeting(request, context):
        # Protocol 1 had other things in its first fields.
        yield b"\x0a\x03old" + pb.JoinResponse(protocol=stated).SerializeToString()

    methods = dict.fromkeys(["Join", "Watch"], grpc.stream_stream_rpc_method_handler(greeting))
    handler = grpc.method_handlers_generic_handler("coinfer.v1.Aggregator", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    server.add_insecure_port(network.address)
    server.start()
    try:
        gateway = network.gateway()
        model = colour_model(network.folder / "model", ["red"])
        client = run("client", "--model", model, "--aggregator", network.address)
        assert (client.returncode, names_both(client.stderr.splitlines()[-1], stated)) == (2, True)
        gateway.wait_for_log("speaks protocol")
        assert names_both(network.predict(png("red")).json()["error"], stated)
    finally:
        server.stop(0)
