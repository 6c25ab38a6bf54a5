"""What `up` calibrates on fits into what the aggregators keep."""

import numpy as np
import pytest

from coinfer.datasets.catalog import open_source
from coinfer.sdk.calibration import PROBES
from coinfer.tasks.recorder import MOST_BYTES
from coinfer_cli.launcher import keepable
from coinfer_cli.remote import Remote
from tests.colours import colour_model, shade_folder
from tests.encoders import colour_encoder, patch_encoder
from tests.parts import write_parts

pytestmark = pytest.mark.slow


def test_large_images_are_fewer_only_where_a_client_takes_pixels(network, tmp_path):
    network.aggregator("--encoder", colour_encoder(tmp_path / "encoder", size=224).path)
    network.gateway()
    data = shade_folder(tmp_path / "own", ["red", "blue"], 20)
    network.client("--data", data, "--recipe", "ridge", "--epsilon", "inf")
    network.wait_until_ready(1)
    gateway, held_out = Remote(url=network.url).transport(), np.arange(5000)
    assert len(keepable.keepable_images(gateway, held_out)) == 2000
    network.serve(colour_model(tmp_path / "pixels", ["red", "blue"], size=224))
    network.wait_until_ready(2)
    assert 500 < len(keepable.keepable_images(gateway, held_out)) < MOST_BYTES / (3 * 224**2)


def test_parts_count_by_their_tiles_and_enough_good_ones_stay(network, tmp_path, monkeypatch):
    encoder = patch_encoder(tmp_path / "encoder")
    network.aggregator("--kind", "anomaly", "--encoder", encoder.path)
    network.gateway()
    network.client("--data", write_parts(tmp_path / "own"), "--recipe", "patches")
    network.wait_until_ready(1)
    source = open_source(f"{write_parts(tmp_path / 'parts', 120, 30)}?kind=anomaly", tmp_path)
    gateway, sites = Remote(url=network.url).transport(), 3
    two_tiles = 2 * (encoder.spec.width + sites * 4 * encoder.spec.tiling.grid**2)

    def taken(room):
        monkeypatch.setattr(keepable, "MOST_BYTES", room * two_tiles)
        indices = keepable.keepable_parts(gateway, source, np.arange(150), sites, 19)
        good = source.is_good("train")[indices].sum()
        assert len(set(indices)) + min(good, PROBES) <= room
        return good, len(indices) - good

    assert [taken(room) for room in (1000, 140, 80, 40)] == [(120, 30), (58, 30), (20, 20), (19, 1)]
