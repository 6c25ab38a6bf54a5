"""`predict` and `evaluate` on findings and on cases, through real processes."""

import csv
import io
import json

import numpy as np
import pytest
from PIL import Image

import coinfer
from tests.colours import COLOURS, png
from tests.encoders import colour_encoder
from tests.findings import FINDINGS, findings_sheet, picture
from tests.network import Network, refusal, run, wait_for
from tests.scans import dicom, parquet, stack

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("cases")) as network:
        folder = network.folder
        network.aggregator("--kind", "multi-label", "--encoder", colour_encoder(folder / "e").path)
        network.gateway("--allow-rules", "--access-log", folder / "access.log")
        data = findings_sheet(folder / "north", 80)
        network.client(
            "--data",
            data,
            "--name",
            "north",
            "--recipe",
            "ridge",
            "--epsilon",
            "inf",
            "--share-with",
            "users",
        )
        network.wait_until_ready(1)
        coinfer.connect(network.url).calibrate(findings_sheet(folder / "labelled", 100, 9))
        wait_for(lambda: network.http.get("/v1/calibration").json()["state"] == "current")
        yield network


def ask(network, *arguments, cwd=None):
    return run(*arguments, "--url", network.url, cwd=cwd)


def rows_of(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def film(*colours, study):
    frames = np.array([np.full((8, 8, 3), colour) for colour in colours], np.uint8)
    return dicom(frames, "RGB", StudyInstanceUID=study)


def test_findings_are_shown_with_the_frame_that_drove_them(clinic, tmp_path):
    (tmp_path / "a.png").write_bytes(picture())
    (tmp_path / "b.dcm").write_bytes(film(60, (190, 60, 190), study="1.2"))
    header, _, well, ill = ask(clinic, "predict", ".", cwd=tmp_path).stdout.splitlines()
    assert header.split()[:4] == ["file", "flag", "present", "unsure"]
    assert well.split()[:3] == ["a.png", "clear", "sure"]
    assert ill.split()[:4] == ["b.dcm", "frame", "2", "flagged"]
    assert [name in ill for name in FINDINGS] == [True, False, True]
    well, ill = rows_of(ask(clinic, "predict", ".", "--csv", cwd=tmp_path))
    assert [ill[f"{name} decision"] for name in FINDINGS] == ["present", "absent", "present"]
    assert float(ill["red probability"]) > 0.9 > 0.1 > float(well["red probability"])
    assert (set(ill["label"].split("|")), ill["frame_number"]) == ({"red", "blue"}, "2")


def test_a_stack_is_flagged_by_its_tenth_slice_in_a_file_and_in_parquet(clinic, tmp_path):
    pages = np.full((10, 8, 8, 3), 60, np.uint8)
    pages[9, ..., 0] = 190
    (tmp_path / "a.tif").write_bytes(stack(pages))
    files = [stack(pages[:9]), stack(pages), dicom(pages, "RGB")]
    data = parquet(tmp_path / "packed/a.parquet", files, labels=[[], ["red"], ["red"]])
    rows = rows_of(ask(clinic, "predict", "--cases", data, "a.tif", "--csv", cwd=tmp_path))
    assert [row["flagged"] for row in rows] == ["false", *["true"] * 3]
    assert [row["frame_number"] for row in rows[1:]] == ["10"] * 3
    report = coinfer.connect(clinic.url).evaluate(data, cases=True)
    assert (report["cases"], report["images"]) == (3, 29)


def test_a_heat_map_of_findings_is_over_the_frame_that_drove_them(clinic, tmp_path):
    (tmp_path / "b.dcm").write_bytes(film(60, (190, 60, 190), 60, study="1.2"))
    (row,) = rows_of(ask(clinic, "predict", "b.dcm", "--heatmaps", ".", "--csv", cwd=tmp_path))
    assert row["heatmap_file"] == "b_frame_2.heatmap.png"
    assert np.asarray(Image.open(tmp_path / row["heatmap_file"]))[..., 0].mean() > 150


def test_each_case_of_a_sheet_comes_back_under_its_id_and_no_log_has_it(clinic, tmp_path):
    for name, findings in [("a", []), ("b", ["green"]), ("c", ["red"]), ("d", [])]:
        (tmp_path / f"{name}.png").write_bytes(picture(*findings))
    (tmp_path / "bad.png").write_text("no image")
    lines = "a.png,=Ada", "d.png,007", "b.png,=Ada", "c.png,=Ada", "d.png,Adam", "bad.png,Adam"
    (tmp_path / "s.csv").write_text("\n".join(["file,patient", *lines]))
    table, sheet, whole = (
        ask(clinic, "predict", "--cases", "s.csv", *flags, cwd=tmp_path)
        for flags in ([], ["--csv", "--local"], ["--json"])
    )
    for result in (table, sheet, whole):
        assert result.returncode == 2
        assert "error: 'bad.png': not an image" in result.stderr
    assert [line.split()[:2] for line in table.stdout.splitlines()[2:]] == [
        *(["=Ada", "flagged"], ["007", "clear"], ["Adam", "failed"])
    ]
    flags = [(row["case"], row["flagged"], bool(row["error"])) for row in rows_of(sheet)]
    assert flags == [("'=Ada", "true", False), ("007", "false", False), ("Adam", "true", True)]
    reply = json.loads(whole.stdout)
    assert ([*reply["cases"]], reply["errors"][0]["case"]) == (["=Ada", "007"], "Adam")
    ada = reply["cases"]["=Ada"]
    assert [ada["findings"][name]["file"] for name in ("green", "red")] == ["b.png", "c.png"]
    assert ada["file"] == ada["files"][ada["image"]] == rows_of(sheet)[0]["file"]
    logs = [(clinic.folder / "access.log").read_text(), *(each.log for each in clinic.services)]
    assert not any("Ada" in text for text in [*logs, table.stderr, sheet.stderr, whole.stderr])
    assert "--cases" in refusal(ask(clinic, "predict", "s.csv", cwd=tmp_path))


def test_each_dicom_study_is_a_case(colours, tmp_path):
    pale, red, blue = (150, 100, 100), COLOURS["red"], COLOURS["blue"]
    for name, frames, study in [
        ("1", [pale] * 2, "1.2"),
        ("2", [blue] * 2, "1.3"),
        ("3", [pale, red], "1.2"),
    ]:
        (tmp_path / name).write_bytes(film(*frames, study=study))
    cases = json.loads(ask(colours, "predict", "--cases", ".", "--json", cwd=tmp_path).stdout)[
        "cases"
    ]
    drivers = {case: (each["label"], each["file"], each["frame"]) for case, each in cases.items()}
    assert drivers == {"1.2": ("red", "3", 1), "1.3": ("blue", "2", 0)}
    (tmp_path / "labels.csv").write_text("file,label\n1,green\n2,blue\n3,green")
    report = coinfer.connect(colours.url).evaluate(tmp_path, cases=True)
    ((case, file),) = [(each["case"], each["file"]) for each in report["wrong"]]
    assert (report["cases"], report["images"], case, file) == (2, 6, "1.2", f"{tmp_path}/3 frame 2")


def test_an_exported_snapshot_answers_cases(clinic, tmp_path):
    assert ask(clinic, "snapshot", "create", "v1").returncode == 0
    assert ask(clinic, "snapshot", "export", "v1", "--out", tmp_path / "v1").returncode == 0
    (tmp_path / "a.dcm").write_bytes(film(60, study="1.3"))
    (tmp_path / "b.dcm").write_bytes(film(60, (60, 190, 60), study="1.2"))
    pages = stack(np.full((8, 8, 3), colour, np.uint8) for colour in (60, 60, (60, 190, 60)))
    assert coinfer.load(tmp_path / "v1").predict(pages).findings["green"].frame == 2
    flags = "--cases", "--csv", "--snapshot", "./v1"
    _, row = rows_of(run("predict", "a.dcm", "b.dcm", *flags, cwd=tmp_path))
    assert [row[key] for key in ("case", "file", "frame_number")] == ["1.2", "b.dcm", "2"]
    assert (row["green decision"], row["red decision"]) == ("present", "absent")


@pytest.fixture
def tested(tmp_path):
    """Patients of three images. The first has a finding in its sheet that no image shows."""
    data = findings_sheet(tmp_path / "data", 20, 5, each=3)
    for number in range(3):
        (data / f"{number}.png").write_bytes(picture(random=np.random.default_rng(number)))
    header, *lines = (data / "labels.csv").read_text().splitlines()
    lines[:3] = (f"{number}.png,<b>Ada,{int(number == 1)},0,0" for number in range(3))
    (data / "labels.csv").write_text("\n".join([header, *lines]))
    return data


def test_evaluate_leads_with_each_finding(clinic, tested, tmp_path):
    page = tmp_path / "page.html"
    shown = ask(clinic, "evaluate", "--data", tested, "--details", "--html", page, "--pictures")
    count, _, header, *_ = shown.stdout.splitlines()
    assert (count, header.split()[:3]) == ("60 images", ["finding", "images", "missed"])
    assert all(
        text in shown.stdout for text in ("Mean AUC 0.9", "The flag missed", "north (", "1.png")
    )
    assert page.read_text().count("<svg") == 2
    assert "<b>blue</b> missed, and cleared" in page.read_text()


def test_evaluate_measures_what_predict_answers_for_cases(clinic, tested, tmp_path):
    network, page = coinfer.connect(clinic.url), tmp_path / "page.html"
    report = network.evaluate(tested, cases=True, html=page)
    answers = json.loads(ask(clinic, "predict", "--cases", tested, "--json").stdout)["cases"]
    with (tested / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    for name in FINDINGS:
        ill = {row["patient"] for row in rows if row[name] == "1"}
        missed = [answers[case]["findings"][name]["decision"] == "absent" for case in ill]
        rates = report["per_class"][name]
        assert (rates["cases"], rates["missed"]) == (len(ill), np.mean(missed))
    assert (report["cases"], report["images"]) == (20, 60)
    worst = next(each for each in report["wrong"] if each["case"] == "<b>Ada")
    assert (worst["missed"], worst["file"]) == (["blue"], answers["<b>Ada"]["file"])
    assert "&lt;b&gt;Ada" in page.read_text()
    (tested / "0.png").write_text("no image")
    shown = ask(clinic, "evaluate", "--data", tested, "--cases", "--limit", 4, "--local")
    assert shown.stdout.startswith("3 cases of 9 images, 1 skipped\n")
    assert ("/0.png" in shown.stderr, "Ada" in shown.stderr) == (True, False)


def test_a_single_label_case_is_judged_by_the_image_that_drove_it(colours, tmp_path):
    lines = ["file,label,lot"]
    for number, (colour, label, lot) in enumerate(
        [((150, 100, 100), "red", "A"), ("blue", "blue", "A"), ("green", "red", "B")]
    ):
        (tmp_path / f"{number}.png").write_bytes(png(colour))
        lines.append(f"{number}.png,{label},{lot}")
    (tmp_path / "s.csv").write_text("\n".join(lines))
    command = "evaluate", "--data", tmp_path, "--cases", "--rule", "auto", "--rule", "evidence"
    report = json.loads(ask(colours, *command, "--json", "--html", tmp_path / "p.html").stdout)
    assert (report["cases"], report["accuracy"]) == (2, {"auto": 0.5, "evidence": 0.5})
    assert report["classes"]["blue"] == {"cases": 1, "accuracy": 1}
    assert [(w["case"], w["truth"], w["label"]) for w in report["wrong"]] == [("B", "red", "green")]
    assert "wrong case" in ask(colours, *command, "--details").stdout
    refused = ask(colours, *command, "--group-column", "none")
    assert (refused.returncode, "so it has no cases; add a sheet" in refused.stderr) == (2, True)


def test_a_site_compares_its_aucs_with_the_networks(clinic):
    (model,), data = (clinic.state / "models").glob("ridge-*"), clinic.folder / "north"
    shown = ask(clinic, "evaluate", "--local", "--model", model, "--data", data).stdout
    rows = [line.split() for line in shown.splitlines() if line.startswith(FINDINGS)]
    # It is the only site.
    assert [(row[0], row[2] == row[3], float(row[4])) for row in rows] == [
        (name, True, 0) for name in FINDINGS
    ]
    assert "already has this model" in shown
