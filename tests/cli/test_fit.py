import json
import shutil

import pytest

from coinfer.core.tasks import TaskStatus
from coinfer.images.decoding import decode
from coinfer_auditor.remote import RemoteTask
from coinfer_auditor.settings import AuditorSettings
from tests.colours import colour_folder, colour_model, png
from tests.network import refusal, run, wait_for

pytestmark = pytest.mark.slow


def test_a_learned_rule_is_installed_goes_stale_and_is_refitted_without_images(network):
    names = ["red", "green", "blue"]
    data = colour_folder(network.folder / "data", names, 12)
    # These labels are not the clients', so a fitted rule has much to gain.
    swapped = ["green", "red", "blue"]
    for old, new in [("red", "other"), ("green", "red"), ("other", "green")]:
        (data / old).rename(data / new)
    aggregator = network.aggregator()
    network.gateway("--allow-votes", "--allow-rules")
    network.serve(colour_model(network.folder / "a", ["red", "green"], evidence=False))
    network.serve(colour_model(network.folder / "b", ["blue", "green"], evidence=False))
    third = colour_model(network.folder / "c", ["red", "blue"], evidence=False)
    leaver = network.serve(third)
    network.wait_until_ready(3)

    def fit(*flags):
        return run("fit", "--url", network.url, "--json", *flags, cwd=network.folder)

    def used(rule):
        reply = network.predict(*map(png, names), rule=rule).json()
        if "error" in reply:
            return reply["error"]
        expected = swapped if reply["rule"] == "learned" else names
        assert [prediction["label"] for prediction in reply["predictions"]] == expected
        return reply["rule"]

    calibrated = run("calibrate", "--url", network.url, "--data", data, cwd=network.folder)
    assert calibrated.returncode == 0, calibrated.stderr
    assert json.loads(fit("--data", data).stdout)["clients"] == ["a", "b", "c"]
    assert used("learned") == used("auto") == "learned"
    reply = network.predict(png("red"), explain=True).json()
    assert reply["calibration"] == "current"
    assert len({vote["weight"] for vote in reply["predictions"][0]["votes"]}) == 3

    remote = RemoteTask(network.address, TaskStatus(), AuditorSettings())
    heard = remote.combined({}, decode(png("red"), 32)[None], None, lambda done: None)
    (blended,) = network.predict(png("red"), rule="blend").json()["predictions"]
    assert "judged under `blend`" in heard.notes[0]
    assert heard.answer.probabilities.argmax() == sorted(names).index(blended["label"])

    leaver.stop()
    network.wait_until_ready(2)
    assert "stale: c is missing" in used("learned")
    assert "learned" not in used("auto")
    shutil.rmtree(data)
    assert json.loads(fit().stdout)["clients"] == ["a", "b"]

    aggregator.stop()
    wait_for(lambda: not network.ready())
    network.aggregator()
    network.wait_until_ready(2)
    assert used("learned") == "learned"

    network.serve(third)
    network.wait_until_ready(3)
    assert "stale: c is new" in used("learned")
    assert "pass --data" in refusal(fit())
