"""Real processes on a narrow link, or with few files."""

import resource

import numpy as np
import pytest

from coinfer.images.decoding import encode_png
from coinfer_lab.bench.servers import Coinfer
from tests.colours import colour_model, png
from tests.network import wait_for

pytestmark = pytest.mark.slow


def test_a_client_gets_its_own_size_and_is_passed_over_while_its_link_is_full(
    tmp_path,
):
    small, large = (colour_model(tmp_path / str(n), ["red", "blue"], size=n) for n in (32, 512))
    with Coinfer(tmp_path) as server:
        links = [server.add_distant(model) for model in (small, large)]
        server.wait_for_answers(png("red"), 2)
        noise = encode_png(np.random.default_rng(0).integers(0, 256, (512, 512, 3), np.uint8))
        before = [link.back.bytes for link in links]
        assert server.predict(noise).json()["answered"] == 2
        sent = np.subtract([link.back.bytes for link in links], before)
        assert sent == pytest.approx([3 * 32**2, 3 * 512**2], abs=2000)

        links[1].back.megabits = 3
        wait_for(lambda: server.predict(noise).raise_for_status().json()["asked"] == 1)
        assert server.get("/v1/clients")["clients"][1]["state"] == "suspended"
        links[1].back.megabits = float("inf")
        wait_for(lambda: server.predict(noise).json()["answered"] == 2)


def test_nearly_every_file_of_a_hard_limit_serves_a_client(tmp_path):
    with Coinfer(tmp_path) as server:
        server.aggregator.rlimit(resource.RLIMIT_NOFILE, (100, 100))
        server.add_simulated(76, classes=2, all_classes=5)
        server.wait_for_answers(png("red"), 76)
        assert server.predict(png("blue")).json()["answered"] == 76
