import json
import subprocess

import numpy as np
import psutil
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.colours import colour_folder
from tests.network import COINFER, environment, refusal, run, wait_for

pytestmark = pytest.mark.slow

QUICK = ["experiment", "shards", "--quick", "--json", "--workers", "2"]


def finished(folder):
    """When each model and cell was written."""
    lab = folder / ".coinfer/lab"
    paths = [*lab.glob("models/*/client-*/model.onnx"), *lab.glob("cells/*.json")]
    return {path: path.stat().st_mtime_ns for path in paths}


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    """A quick run that is killed after its first cell, and then run again."""
    folder = tmp_path_factory.mktemp("quick")
    with subprocess.Popen([*COINFER, *QUICK], cwd=folder, env=environment()) as first:
        wait_for(lambda: first.poll() is not None or any(folder.glob(".coinfer/lab/cells/*.json")))
        workers = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    assert len(workers) >= 2
    wait_for(lambda: all(map(has_ended, workers)))
    before = finished(folder)
    result = run(*QUICK, cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder, before, result


def test_a_killed_run_goes_on_and_redoes_nothing(quick):
    folder, before, result = quick
    assert before.items() < finished(folder).items()
    assert "100%" in result.stderr


def test_every_method_learns_and_is_reported(quick):
    folder, _, result = quick
    summary = json.loads(result.stdout)
    assert summary == json.loads((folder / "results/shards.json").read_text())
    methods = {"plain", "attack-class", "attack-sample", "ensemble", "fedavg"}
    cells = {(cell["method"], cell["shards"]): cell["accuracy"] for cell in summary["cells"]}
    assert set(cells) == {(method, shards) for method in methods for shards in (2, 5)}
    alone = cells["plain", 2].pop("best client alone")
    assert all(value > alone for method in methods for value in cells[method, 2].values())
    assert summary["traffic"]["break_even_queries"] > 0
    assert "attack-class, softmax" in (folder / "results/shards.md").read_text()
    for name in ("accuracy", "classes"):
        assert np.asarray(Image.open(folder / f"results/shards-{name}.png")).std() > 10


def test_the_attack_recipes_share_the_plain_model(quick):
    paths = quick[0].glob(".coinfer/lab/models/[ap]*/client-00/weights.safetensors")
    first_layers = [load_file(path)["0.network.conv1.weight"].tobytes() for path in paths]
    assert (len(first_layers), len(set(first_layers))) == (6, 2)


def test_report_only_trains_nothing(quick):
    folder, _, result = quick
    before = finished(folder)
    again = run(*QUICK, "--seeds", 2, "--report-only", "--out", "again", cwd=folder)
    assert json.loads(again.stdout) == json.loads(result.stdout)
    assert finished(folder) == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--shards", "2,0"], "such as 2,5,10"),
        (["--methods", "plain,fed"], "unknown method 'fed'"),
        (["--data", "colours", "--shards", "1"], "no test split"),
    ],
)
def test_a_mistake_is_named_before_any_training(tmp_path, flags, message):
    colour_folder(tmp_path / "colours", ["red", "green"])
    assert message in refusal(run(*QUICK, *flags, cwd=tmp_path))
