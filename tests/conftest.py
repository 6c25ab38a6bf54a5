import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.colours import colour_model
from tests.network import Network

# Some images set this, and then each of the tests' hundreds of processes compiles coinfer again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """A folder that holds `cifar10/` as Parquet and the public test `images/`."""
    if not os.environ.get("SHARED_DATA"):
        pytest.skip("set SHARED_DATA to a folder with cifar10/ and images/")
    return Path(os.environ["SHARED_DATA"])


@pytest.fixture
def network(tmp_path):
    """An empty network, for a test that starts and kills services."""
    with Network(tmp_path) as network:
        yield network


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """One running network that tests share and must leave as it is. Everything is allowed."""
    with Network(tmp_path_factory.mktemp("colours")) as network:
        network.aggregator()
        network.gateway("--allow-votes", "--allow-rules", "--allow-audits")
        network.serve(colour_model(network.folder / "north", ["red", "green"]))
        network.serve(colour_model(network.folder / "south", [" GREEN", "blue"], size=16))
        network.serve(colour_model(network.folder / "west", ["blue", "yellow", "red"], size=48))
        network.wait_until_ready(3)
        yield network
