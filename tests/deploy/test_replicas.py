import subprocess
import sys

import httpx
import pytest

from coinfer.transport.addresses import free_port
from tests.colours import colour_model, png
from tests.deploy.load import Load
from tests.network import environment, wait_for

pytestmark = pytest.mark.slow

QUERIES = ("coinfer_aggregator_requests_total", "Query")
READY = ("coinfer_aggregator_members", "ready")


def test_killing_one_of_two_aggregators_under_load_fails_no_query(network):
    doomed, survivor = network.aggregator(), network.aggregator(port=free_port())
    both = ["--aggregator", f"{doomed.address},{survivor.address}"]
    gateways = [network.gateway(*both), network.gateway(*both, port=free_port())]
    network.serve(colour_model(network.folder / "north", ["red", "green"]), *both)
    network.serve(colour_model(network.folder / "south", ["red", "blue"]), *both)
    for gateway in gateways:
        wait_for(lambda gateway=gateway: gateway.log.count("following") == 2)
    wait_for(lambda: doomed.metrics[READY] == survivor.metrics[READY] == 2)
    urls = [f"http://{gateway.address}" for gateway in gateways]
    wait_for(lambda: all(httpx.get(f"{url}/readyz").json().get("clients") == 2 for url in urls))

    with Load(urls * 3, png("red")) as load:
        wait_for(lambda: all(each.metrics.get(QUERIES, 0) > 10 for each in (doomed, survivor)))
        doomed.kill()
        load.wait(50)
        # Its replacement is found, joined and used, and then carries the load alone.
        replacement = network.aggregator()
        replacement.wait_for_log("listens")
        wait_for(lambda: all(gateway.log.count("following") == 3 for gateway in gateways))
        wait_for(lambda: replacement.metrics.get(QUERIES, 0) > 10)
        assert survivor.stop() == 0
        load.wait(50)

    outcomes = {(reply["predictions"][0]["label"], reply["answered"]) for reply in load.replies}
    assert outcomes == {("red", 2)}


def test_the_health_check_of_the_images_tells_a_live_service_from_none(colours, pytestconfig):
    def probe(kind, address, **variables):
        command = [sys.executable, pytestconfig.rootpath / "deploy/probe.py", kind]
        variables = environment(COINFER_PORT=address.rpartition(":")[2], **variables)
        return subprocess.run(command, env=variables, capture_output=True).returncode

    assert probe("grpc", colours.address) == probe("http", colours.url) == 0
    nowhere = f"127.0.0.1:{free_port()}"
    assert probe("grpc", nowhere) == probe("http", nowhere) == 1
    assert probe("grpc", colours.address, COINFER_TLS="certs") == 0
    assert probe("grpc", nowhere, COINFER_TLS="certs") == 1
