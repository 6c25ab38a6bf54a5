import json

import numpy as np
import pytest

from tests.colours import COLOURS
from tests.encoders import colour_encoder
from tests.network import run, wait_for
from tests.scans import dicom


@pytest.mark.slow
def test_a_watching_client_takes_up_a_corrected_sheet_of_predictions(network):
    scans = network.folder / "clinic/scans"
    scans.mkdir(parents=True)
    for colour in ("red", "green", "blue"):
        for number in range(3):
            pixels = np.full((8, 8, 3), COLOURS[colour], np.uint8)
            (scans / f"{colour}{number}").write_bytes(
                dicom(pixels, "RGB", PatientID=f"id-{number}")
            )
    rows = (f"{colour.upper()}{n};{colour}\n" for colour in ("red", "green") for n in range(3))
    (scans.parent / "list.csv").write_text("Image;Label\n" + "".join(rows))
    network.aggregator("--encoder", colour_encoder(network.folder / "encoder").path)
    network.gateway()
    recipe = "--recipe", "ridge", "--epsilon", "inf", "--hold-out", 0
    client = network.client("--data", "clinic", "--name", "clinic", "--watch", 0.3, *recipe)
    network.wait_until_ready(1)
    warnings = json.loads(run("check", "--data", scans.parent, "--json").stdout)["warnings"]
    assert len(warnings) == 2
    assert [client.log.count(warning) for warning in warnings] == [1, 1]

    blue = [f"clinic/scans/blue{number}" for number in range(3)]
    sheet = run("predict", "--url", network.url, "--csv", *blue, cwd=network.folder).stdout
    corrected = sheet.replace('"red"', '"blue"').replace('"green"', '"blue"')
    (scans.parent / "checked.csv").write_text(corrected)
    wait_for(lambda: network.clients()["clinic"]["labels"] == ["blue", "green", "red"])
    reply = network.predict((scans / "blue0").read_bytes()).json()
    assert reply["predictions"][0]["label"] == "blue"
    logs = "".join(service.log for service in network.services)
    assert "Secret" not in logs
    assert "id-" not in logs
