import psutil

from tests.colours import colour_folder, png
from tests.network import wait_for


def test_a_client_joins_while_it_trains_and_swaps_in_a_new_model_with_no_failed_query(network):
    data = colour_folder(network.folder / "data", ["red", "green"], 20)
    network.aggregator()
    network.gateway()
    flags = ["--data", data, "--name", "farm", "--recipe", "plain", "--watch", 0.3]
    client = network.client(*flags, "--int8", ONEDNN_VERBOSE="1")
    wait_for(lambda: network.clients().get("farm", {}).get("state") == "training")
    network.wait_until_ready(1)
    assert "onednn_verbose" in client.log
    assert client.log.count("--recipe plain ignores --int8") == 1
    assert not psutil.Process(client.process.pid).children()

    with network.under_load(png("red"), callers=2) as replies:
        colour_folder(network.folder / "new", ["blue"], 20).joinpath("blue").rename(data / "blue")
        wait_for(lambda: "blue" in network.clients()["farm"]["labels"])
        assert network.predict(png("blue")).json()["predictions"][0]["label"] == "blue"
    assert {reply.status_code for reply in replies} == {200}
    assert {reply.json()["predictions"][0]["label"] for reply in replies} == {"red"}

    assert client.stop() == 0
    again = network.client(*flags)
    again.wait_for_log("serving")
    assert "training" not in again.log.replace(str(network.folder), "")
