"""The benchmarks' bookkeeping. No test here judges a speed."""

import json
import shutil

import pytest

from coinfer.errors import InvalidInput, Unavailable
from coinfer_lab.bench.contenders import check_peers
from coinfer_lab.bench.figures import ratio, spread
from coinfer_lab.bench.load import Load
from tests.colours import png
from tests.network import run

pytestmark = pytest.mark.slow

needs_wrk = pytest.mark.skipif(not shutil.which("wrk"), reason="needs the load generator wrk")


def test_a_figure_is_the_median_with_its_range():
    assert spread([1200.4, 9.876, 31.25]) == "31.2 (9.88–1,200)"
    assert spread([0.5]) == "0.500"


def test_a_ratio_is_taken_within_each_round():
    ours, theirs = ([{"rate": rate} for rate in rates] for rates in ([10, 40, 90], [10, 10, 45]))
    assert ratio(ours, theirs, "rate") == "2.00 (1.00–4.00)"


@pytest.mark.parametrize(
    ("peer", "recipe", "cause"),
    [("triton", "plain", "choose one of"), ("obvious", "turns", "plain")],
)
def test_a_peer_that_cannot_run_is_named_at_once(peer, recipe, cause):
    with pytest.raises(InvalidInput, match=cause):
        check_peers([peer], recipe)


@needs_wrk
def test_load_counts_answers_and_a_failure_voids_it(colours, tmp_path):
    port = int(colours.url.rpartition(":")[2])
    assert Load([png("red")], tmp_path).at_rate(port, 50, 0.2).answers == 10
    broken = Load([png("red"), b"no image"], tmp_path)
    with pytest.raises(Unavailable, match="failed"):
        broken.at_rate(port, 50, 0.2)
    with pytest.raises(Unavailable, match="failed"):
        broken.saturate(port, 2, 1)


def test_loading_reads_ten_times_the_images():
    result = run("bench", "loading", "--thumbnails", 3, "--photos", 1, "--runs", 1, "--json")
    runs = json.loads(result.stdout)["runs"]
    loaded = {name: each[0]["images"] for name, each in runs.items() if name != "decoding"}
    assert loaded == {"3 thumbnails": 3, "30 thumbnails": 30, "1 photos": 1, "10 photos": 10}
