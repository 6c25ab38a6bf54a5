import pytest

from tests.colours import colour_model
from tests.network import Network, wait_for

KEY, JOIN, SERVICE = "key-5f1c9a", "join-77d0e2", "service-b3a841"


@pytest.fixture(scope="session")
def guarded(tmp_path_factory):
    """A network with all three secrets, of which the key comes from a file. One client, `north`."""
    with Network(tmp_path_factory.mktemp("guarded")) as network:
        key_file = network.folder / "key.txt"
        key_file.write_text(f"{KEY}\r\n", encoding="utf-8-sig")
        network.http.headers["authorization"] = f"Bearer {KEY}"
        network.aggregator("--join-token", JOIN, "--service-token", SERVICE, "--max-classes", 3)
        limits = ["--max-megabytes", 1, "--max-images", 8, "--max-megapixels", 4, "--max-queue", 8]
        network.gateway("--api-key-file", key_file, "--service-token", SERVICE, *limits)
        network.serve(
            colour_model(network.folder / "north", ["red", "green"]), "--join-token", JOIN
        )
        network.wait_until_ready(1)
        yield network


@pytest.fixture
def alone(guarded):
    """The guarded network, which is back to `north` alone after the test."""
    yield guarded
    wait_for(lambda: list(guarded.clients()) == ["north"])
