"""Both tutorials, word for word, but on loopback, with small images and a tiny encoder."""

import csv
import hashlib
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from coinfer.transport.addresses import free_port
from tests.colours import colour_folder
from tests.docs.pages import Shell, blocks, read
from tests.encoders import colour_encoder, patch_encoder
from tests.network import PATIENCE
from tests.parts import part, write_parts

SCP = """scp() { eval "cp $(echo "$*" | sed 's|localhost:|../coordinator/|')"; }\n"""


@pytest.fixture
def stand_ins(tmp_path):
    encoder, patches = colour_encoder(tmp_path / "tiny"), patch_encoder(tmp_path / "patches")
    return {
        "coinfer encoder --out encoder": f"cp -r '{encoder.path}' encoder",
        "coinfer encoder --kind anomaly --out patch-encoder": f"cp -r {patches.path} patch-encoder",
        "coordinator.example.org": "localhost",
        "0.0.0.0": "127.0.0.1",
        "50051": str(free_port()),
        "8000": str(free_port()),
        "--retry 3600": f"--retry {PATIENCE // 2}",
    }


def one_image(file, colour):
    folder = colour_folder(file.parent / "drawn", [colour], images=1, seed=9)
    return next(folder.glob(f"{colour}/*")).rename(file)


@pytest.mark.slow
def test_the_hospitals_get_a_recorded_answer_from_a_validated_snapshot(tmp_path, stand_ins):
    coordinator, clinic = tmp_path / "coordinator", tmp_path / "clinic"
    colour_folder(tmp_path / "north/photos", ["red", "green"], images=100)
    colour_folder(tmp_path / "south/photos", ["green", "blue"], images=100, seed=1)
    for hospital in "north", "south":
        (tmp_path / hospital / "photos/green").rename(tmp_path / hospital / "photos/healthy")
    coordinator.mkdir()
    photo = one_image(clinic / "photo.png", "blue")

    outputs = {}
    with Shell(tmp_path) as shell:
        for commands in blocks(read("docs/consortium.md", stand_ins), "sh"):
            party = commands.splitlines()[0].removeprefix("# ")
            for file in ("certs/gateway/ca.crt", "clinic.key") if party == "clinic" else ():
                shutil.copy(coordinator / file, clinic)
            outputs[party] = shell.run(SCP + commands, tmp_path / party)

    (answer,) = json.loads(outputs["clinic"])["predictions"]
    assert (answer["label"], answer["rule"], answer["answered"]) == ("blue", "sum", 2)
    assert (answer["calibration"], answer["snapshot"], answer["flagged"]) == ("current", "v1", True)
    line = next(json.loads(row) for row in outputs["coordinator"].splitlines() if "sha256" in row)
    assert (line["request_id"], line["cohort_id"]) == (answer["request_id"], answer["cohort_id"])
    assert line["snapshot_digest"] in (coordinator / "v1.html").read_text()
    assert line["images"][0]["sha256"] == hashlib.sha256(photo.read_bytes()).hexdigest()
    assert line["images"][0]["decision"] == answer["decision"] != "uncalibrated"
    assert re.search(r"south +clinic +1 +1 +0", outputs["coordinator"])
    assert '"clinic",1,1,0' in outputs["north"]
    assert {key.parent.name for key in coordinator.rglob("tls.key")} == {"services", "gateway"}
    assert shell.log.count(answer["request_id"]) == 3
    promotions = re.findall(r"'admin' \(request .* through 'gateway' .* promoted the", shell.log)
    assert len(promotions) == 1


@pytest.mark.slow
def test_the_factory_runs_three_inspections(tmp_path, stand_ins, monkeypatch, capsys):
    plant = tmp_path / "plant"
    colour_folder(plant / "steel", ["red", "blue"], images=80)
    colour_folder(plant / "tiles", ["white", "green"], images=80, seed=1)
    (plant / "tiles/white").rename(plant / "tiles/good")
    (plant / "new").mkdir()
    one_image(plant / "strip.png", "blue").rename(plant / "new/strip.png")
    one_image(plant / "tile.png", "white")
    (write_parts(tmp_path / "parts", 160) / "good").rename(plant / "castings")
    pixels, scratch = part(1000, scratched=True)
    Image.fromarray(pixels).save(plant / "casting.png")
    text = read("docs/factory.md", stand_ins)

    with Shell(tmp_path, COINFER_URL=f"http://127.0.0.1:{stand_ins['8000']}") as shell:
        *_, tasks, casting = [shell.run(commands, plant) for commands in blocks(text, "sh")]
        monkeypatch.chdir(plant)
        (program,) = blocks(text, "python")
        exec(program, {})

    assert (plant / "steel.html").exists()
    (row,) = csv.DictReader((plant / "labels.csv").read_text("utf-8-sig").splitlines())
    assert (row["label"], row["decision"], row["calibration"]) == ("blue", "sure", "current")
    assert re.search(r"tiles +single-label +good", tasks)
    assert capsys.readouterr().out == "good\n"
    assert re.search(r"casting.png +flagged", casting)
    drawn = (
        Image.open(plant / "maps/casting.heatmap.png").convert("RGB").resize(scratch.shape[::-1])
    )
    colour = np.ptp(np.asarray(drawn), axis=2)
    assert colour[scratch].mean() > 3 * colour[~scratch].mean()
