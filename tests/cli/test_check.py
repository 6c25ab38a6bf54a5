import base64
import json
import os
import re
import sys

import numpy as np
import pytest
from PIL import Image

from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import OwnData
from coinfer.errors import InvalidInput
from coinfer.images.decoding import decode, open_image
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer_cli.commands.check import command
from tests.colours import png
from tests.encoders import colour_encoder, patch_encoder
from tests.network import run
from tests.parts import part, write_parts
from tests.scans import dicom, tiff

GREY = np.arange(64).reshape(8, 8)
ROWS = [
    ("a.png", "mole", "train", "id-1", png("red")),
    ("a2.png", "mole", "train", "id-1", png("red", 64)),
    ("b.png", "mole", "train", "id-2", png("green")),
    ("b2.png", "<b>rash", "train", "id-3", png("green")),
    ("c.png", "moles", "train", "id-4", png("blue")),
    ("c2.png", "moles", "test", "id-2", png("blue")),
    ("deep.tif", "<b>rash", "train", "id-3", tiff(GREY.astype("u2") * 60)),
    ("film", "<b>rash", "train", "id-5", dicom(np.stack([GREY, GREY.T]).astype("u1"))),
    ("cut.png", "mole", "train", "id-6", png("white")[:60]),
    ("new.png", "scar", "test", "id-7", png("yellow")),
]


@pytest.fixture
def clinic(tmp_path):
    folder = tmp_path / "clinic"
    (folder / "images").mkdir(parents=True)
    for name, *_, data in ROWS:
        (folder / "images" / name).write_bytes(data)
    lines = ["image,verdict,split,patient", *(",".join(row[:4]) for row in ROWS), "x.png,mole,,"]
    (folder / "list.csv").write_text("\n".join(lines))
    return folder


def test_it_reports_what_a_client_would_train_on_and_the_client_logs_the_same(clinic, caplog):
    flags = ["--data", "clinic", "--label-column", "verdict", "--json", "--html", "sheet.html"]
    result = run("check", *flags, cwd=clinic.parent)
    report = json.loads(result.stdout)
    assert report["classes"] == {"mole": 3, "<b>rash": 4, "moles": 1, "scar": 0}
    assert report["splits"] == {"train": 8, "test": 2}
    assert report["groups"] == {"train": 5, "test": 2}
    assert report["depths"] == {"8-bit": 9, "12-bit": 1}
    (columns,) = report["columns"].values()
    assert columns == {"file": "image", "label": "verdict", "group": "patient", "split": "split"}
    copies = {kind: sets[0][1].rsplit("/")[-1] for kind, sets in report["copies"].items()}
    assert copies == {
        "within a class": "a2.png",
        "across classes": "b2.png",
        "across splits": "c2.png",
    }
    causes = [
        *("a row with no file", "cut.png': the image is damaged"),
        *("copies across classes", "copies across splits", "copies within a class"),
        *("'mole' and 'moles'", "the class 'scar'", "mixed bit depths", "groups in both splits"),
    ]
    for cause, warning in zip(causes, report["warnings"], strict=True):
        assert cause in warning
    assert "id-" not in result.stdout + result.stderr
    assert sorted(path.name for path in clinic.parent.iterdir()) == ["clinic", "sheet.html"]

    page = (clinic.parent / "sheet.html").read_text()
    assert "<b>rash" not in page
    first = re.search(r'<img alt="moles" src="data:image/png;base64,([^"]+)', page)[1]
    assert (decode(base64.b64decode(first), 140) == (0, 0, 255)).all()

    make_job(open_source(f"{clinic}?label_column=verdict"), Training(), OwnData(), inspect=True)
    assert caplog.messages == report["warnings"]


def test_the_table_and_a_refusal(clinic, capsys):
    command(f"{clinic}?label_column=verdict")
    assert re.search(r"all images +8 +2\s+groups +5 +2", capsys.readouterr().out)
    (clinic / "list.csv").write_text("image,label\ncut.png,mole\n")
    with pytest.raises(InvalidInput, match=r"no readable image; .*damaged"):
        command(str(clinic / "list.csv"))


def test_a_patient_stays_on_one_side_of_the_hold_out(tmp_path, caplog):
    lines = ["file,label,patient"]
    for number in range(60):
        (tmp_path / f"{number}.png").write_bytes(png((number,) * 3, 2))
        lines.append(f"{number}.png,{'ab'[number % 2]},p{number % 20}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    job = make_job(source := open_source(str(tmp_path)), Training(), OwnData(), inspect=True)
    trained, held_out = (set(source.groups("train")[d.indices]) for d in (job.train, job.held_out))
    assert (len(trained), len(held_out), trained & held_out) == (15, 5, set())
    assert not caplog.messages


def test_it_counts_findings_and_writes_a_sheet_that_reads_back(tmp_path, capsys):
    names = ["<b>rash", "group", "=scar", "no cut"]
    marks = [[1, 1, 0, 0], [1, -1, 0, 1], [0, 0, 0, -1], [0, 0, 0, 0]]
    lines = [f"{n}.png,{','.join(map(str, row))}" for n, row in enumerate([*marks, []])]
    for n in range(len(lines)):
        (tmp_path / f"{n}.png").write_bytes(png((40 * n,) * 3))
    header = ",".join(f"finding: {name}" for name in names)
    (tmp_path / "l.csv").write_text("\n".join([f"file,{header}", *lines]))
    data, page, sheet = (
        f"{tmp_path}/l.csv?kind=multi-label",
        tmp_path / "a.html",
        tmp_path / "b.csv",
    )
    command(data, page, sheet, as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == dict(zip(names, [2, 1, 0, 1], strict=True))
    assert report["unknown"]["train"] == dict(zip(names, [0, 1, 0, 1], strict=True))
    assert (report["no_finding"]["train"], report["splits"]["train"]) == (2, 4)
    assert "no training image has the finding '=scar'" in report["warnings"]
    assert any("'no cut' counts as a finding" in text for text in report["warnings"])
    headings = re.findall(r"<h2>(.*?) <span.*?(\d) of", page.read_text())
    assert dict(headings) == {"&lt;b&gt;rash": "2", "group": "1", "no cut": "1", "no finding": "2"}
    again = open_source(f"{sheet}?kind=multi-label")
    assert (again.labels, again.marks("train").tolist()) == (tuple(names), marks)
    assert again.fingerprint() == open_source(data).fingerprint()
    command(data)
    assert re.search(r"unknown in train\n.*\ngroup +1 +0 +1", capsys.readouterr().out, re.S)


def test_it_warns_of_squeezed_strips_and_a_client_logs_the_same(tmp_path, capsys, caplog):
    for shade, name in enumerate(["dent", "good"]):
        (tmp_path / name).mkdir()
        Image.new("L", (500, 1250 + shade), 99 * shade).save(tmp_path / name / "strip.jpg")
    command(str(tmp_path), as_json=True)
    [warning] = json.loads(capsys.readouterr().out)["warnings"]
    assert re.match(r"2 of 2 .*good/strip.jpg' \(500×1251\), are squeezed to the 140×140", warning)
    make_job(open_source(str(tmp_path)), Training(input_size=140), OwnData(), inspect=True)
    assert caplog.messages == [warning]


def test_a_terminal_that_has_only_ascii_gets_escapes(tmp_path):
    (tmp_path / "a.png").write_bytes(png("red"))
    (tmp_path / "a.csv").write_bytes("file,label\na.png,Édema".encode())
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    result = run("check", "--data", tmp_path, **ascii_only)
    assert (result.returncode, result.stderr) == (0, "")
    assert r"\xc9dema" in result.stdout


@pytest.fixture
def factory(tmp_path):
    """Twelve good parts, among which a scratched one is planted, and a bad one with its mask."""
    folder = write_parts(tmp_path / "parts", good=12, bad=0)
    for name in ("bad", "mask"):
        (folder / name).mkdir(exist_ok=True)
    Image.fromarray(part(77, True)[0]).save(folder / "good" / "<planted>.png")
    Image.fromarray(part(78, True)[0]).resize((100, 250)).save(folder / "bad" / "0.png")
    Image.new("L", (100, 250), 255).save(folder / "mask" / "0.png")
    return f"{folder}?kind=anomaly"


def test_it_names_a_defect_among_good_parts(factory, tmp_path, capsys, caplog):
    encoder, page = patch_encoder(tmp_path / "encoders" / "own"), tmp_path / "page.html"
    colour_encoder(tmp_path / "encoders" / "whole")
    command(factory, page, state=tmp_path, as_json=True)
    report = json.loads(capsys.readouterr().out)
    assert [report[key]["train"] for key in ("good", "bad", "masks")] == [13, 1, 1]
    first, second, *_ = report["oddest"]
    assert first["name"].endswith("<planted>.png")
    assert first["distance"] > 2 * second["distance"]
    assert re.search(
        r'oddest good images.*?<figure title="[^"]*&lt;planted', page.read_text(), re.S
    )
    strip = re.search(r'<img alt="bad" src="data:image/png;base64,([^"]+)', page.read_text())[1]
    assert open_image(base64.b64decode(strip)).size == (32, 80)

    [warning] = report["warnings"]
    assert "(100×250), shrink to under half, as the model sees 32 pixels" in warning
    settings = Training(recipe="patches", encoder=str(encoder.path))
    make_job(open_source(factory), settings, OwnData(), state=tmp_path, inspect=True)
    assert caplog.messages == [warning]

    command(factory, encoder=str(encoder.path), state=tmp_path / "none")
    table = (
        r"good parts +13 +0\s+bad parts +1 +0\s+with a mask +1 .* distance\n[^\n]*\n\S*<planted>"
    )
    assert re.search(table, capsys.readouterr().out, re.S)


@pytest.mark.slow
def test_without_torch_it_checks_parts_but_for_the_oddest(factory, tmp_path):
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    result = run("check", "--data", factory, "--json", cwd=tmp_path, PYTHONPATH=path)
    report = json.loads(result.stdout)
    assert (report["good"]["train"], report["oddest"]) == (13, None)
    [warning] = report["warnings"]
    assert re.search("were not looked for: .*--group training.* --encoder", warning)


def test_it_doubts_masks_and_refuses_an_encoder_of_another_kind(factory, tmp_path, capsys):
    Image.new("L", (8, 8), 255).save(tmp_path / "parts" / "good" / "<planted>_mask.png")
    (tmp_path / "parts" / "bad" / "0_mask.png").write_bytes(png("white")[:60])
    (tmp_path / "parts" / "mask" / "0.png").unlink()
    patches, whole = patch_encoder(tmp_path / "patches"), colour_encoder(tmp_path / "whole")
    command(factory, encoder=str(patches.path), as_json=True)
    damaged, good, _ = json.loads(capsys.readouterr().out)["warnings"]
    assert re.search("the mask of .*0.png.*damaged", damaged)
    assert "<planted>.png' counts as good, yet has a defect in its mask" in good
    with pytest.raises(InvalidInput, match="coinfer encoder --kind anomaly"):
        command(factory, encoder=str(whole.path))
    with pytest.raises(InvalidInput, match="give --kind anomaly"):
        command(str(tmp_path / "parts"), encoder=str(patches.path))
    with pytest.raises(InvalidInput, match="'bad'; name the good one with --normal"):
        command(f"{tmp_path}/parts/bad?kind=anomaly", encoder=str(patches.path))
