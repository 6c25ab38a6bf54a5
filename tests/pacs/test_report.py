import io
from dataclasses import replace

import highdicom
import pytest
from pydicom import Dataset, dcmread

from coinfer.errors import Unavailable
from coinfer.sdk.results import Finding, Prediction
from coinfer_pacs.asking import Answer
from coinfer_pacs.instances import Instance
from coinfer_pacs.records import Record
from coinfer_pacs.report import write_report
from tests.pacs.hospital import decisions, dsrdump, encoded, image, items, source, texts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NORMAL = Prediction(
    "normal",
    0.99,
    {},
    familiarity=0.9,
    rule="sum",
    asked=2,
    answered=2,
    votes=[],
    decision="sure",
    calibration="current",
    request_id="request-7",
    snapshot="v1",
    flagged=False,
    image=0,
)
CLEAR = replace(NORMAL, findings={"cataract": Finding(0.01, "absent", 0)})
FOUND = replace(
    NORMAL,
    flagged=True,
    findings={"cataract": Finding(0.01, "absent", 0), "drusen": Finding(0.875, "present", 1, 2)},
)


def report_of(prediction, lacking=0, unreadable=0, error=None, **tags):
    files = [image(1, 1, **tags), image(1, 2, frames=["red"] * 3), image(1, 3)][: 2 + unreadable]
    headers = [dcmread(io.BytesIO(encoded(file))) for file in files]
    images = list(map(Instance.of, headers))
    answer = Answer("eyes", prediction, images[:2] if prediction else [], images[2:], error)
    return highdicom.sr.srread(
        io.BytesIO(write_report(headers[0], images, [answer], lacking, Record()))
    )


def test_a_report_has_the_findings_and_their_images_and_says_who_made_it(tmp_path):
    issuer = Dataset()
    issuer.LocalNamespaceEntityID = "North"
    report = report_of(FOUND, AccessionNumber="A17", IssuerOfAccessionNumberSequence=[issuer])
    first = image(1, 1)
    for keyword in "StudyInstanceUID", "PatientID", "PatientName":
        assert report[keyword] == first[keyword]
    assert (report.AccessionNumber, *report.IssuerOfAccessionNumberSequence) == ("A17", issuer)
    assert report.SeriesInstanceUID != first.SeriesInstanceUID
    assert (report.VerificationFlag, report.CompletionFlag) == ("UNVERIFIED", "COMPLETE")
    assert items(report, "Observer Type")[0].ConceptCodeSequence[0].CodeMeaning == "Device"
    assert decisions(report) == {"drusen": "present", "cataract": "absent"}
    assert items(report, "Probability")[0].MeasuredValueSequence[0].NumericValue == 0.875
    assert (source(report, "drusen"), source(report, "cataract")) == ((2, 3), (1, None))
    assert texts(report, "Snapshot") + texts(report, "Request id") == ["v1", "request-7"]
    shown, complaints = dsrdump(report, tmp_path)
    assert "Present: drusen. Absent: cataract. Flagged" in shown
    assert complaints == ""


@pytest.mark.parametrize("negative", [NORMAL, CLEAR])
@pytest.mark.parametrize(
    ("changes", "gaps"),
    [
        ({"calibration": "stale"}, {}),
        ({"calibration": "none"}, {}),
        ({"decision": "unknown"}, {}),
        ({}, {"lacking": 1}),
        ({}, {"unreadable": 1}),
    ],
)
def test_an_answer_in_doubt_never_reads_as_negative(negative, changes, gaps, tmp_path):
    assert "Not flagged" in texts(report_of(negative), "Summary")[0]
    report = report_of(replace(negative, **changes), **gaps)
    (summary,) = texts(report, "Summary")
    assert summary.startswith("INCONCLUSIVE")
    assert summary.endswith("Flagged: a person should look.")
    assert set(decisions(report).values()) <= {"unsure", "unknown"}
    assert report.CompletionFlag == ("PARTIAL" if gaps else "COMPLETE")
    assert dsrdump(report, tmp_path)[1] == ""


def test_what_is_found_shows_despite_a_doubt_and_a_missing_finding_is_not_absent():
    assert decisions(report_of(FOUND, unreadable=1))["drusen"] == "present"
    report = report_of(replace(CLEAR, missing_classes=["cataract", "drusen"]))
    assert decisions(report) == {"cataract": "not assessed", "drusen": "not assessed"}
    assert "Flagged" in texts(report, "Summary")[0]


def test_a_report_without_an_answer_says_so(tmp_path):
    report = report_of(None, error=Unavailable("no quorum"))
    assert texts(report, "Summary")[0].startswith("NOT ASSESSED: the network is unavailable")
    assert (decisions(report), report.CompletionFlag) == ({}, "PARTIAL")
    assert dsrdump(report, tmp_path)[1] == ""


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Buc^Jérôme"),
        ("ISO_IR 192", "Buc^Jérôme"),
        ("ISO_IR 144", "Иванов^Пётр"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        (["", "ISO 2022 IR 149"], "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
@pytest.mark.parametrize("label", ["Ödem", "浮腫\n" * 40], ids=["latin", "long"])
def test_names_survive_in_any_character_set(character_set, name, label, tmp_path):
    tags = {"SpecificCharacterSet": character_set, "PatientName": name}
    report = report_of(replace(NORMAL, label=label), **tags)
    assert report.PatientName == name
    assert texts(report, "Finding") == [label.replace("\n", "\\n")]
    shown, complaints = dsrdump(report, tmp_path)
    if report.SpecificCharacterSet == "ISO_IR 192":
        assert name in shown
    # DCMTK says this of any report in UTF-8.
    assert all("VR checker does not support" in line for line in complaints.splitlines())
    assert not complaints or max(name + label) > "\xff"


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientName": None, "PatientID": None, "Modality": None},
        {"PatientName": "Anonymous", "PatientSex": "U", "PatientBirthDate": "00000000"},
        {"StudyDate": "2020.01.31", "StudyTime": "25:00", "ReferringPhysicianName": ""},
        {"SOPClassUID": "1.3.6.1.4.1.99999.1"},
    ],
)
def test_missing_or_invalid_tags_still_give_a_valid_report(tags, tmp_path):
    report = report_of(FOUND, **tags)
    assert {"PatientName", "PatientID", "StudyID", "AccessionNumber"} <= set(report.dir())
    assert dsrdump(report, tmp_path)[1] == ""
