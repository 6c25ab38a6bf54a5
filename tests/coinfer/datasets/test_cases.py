from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from coinfer.datasets.cases import find_cases
from coinfer.datasets.options import DataOptions
from coinfer.errors import BadImage, InvalidInput
from tests.colours import png
from tests.scans import dicom, parquet


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abcd":
        Path(f"{name}.png").write_bytes(png("red"))


def sheet(*lines, name="s.csv"):
    Path(name).write_text("\n".join(lines))
    return name


def found(*paths, **options):
    cases = find_cases(list(map(Path, paths)), DataOptions(**options))
    return {case: own.names for case, own in cases.items()}


@pytest.mark.parametrize("column", ["Patient ID", "study", "case", "lot", "part_no"])
def test_a_sheet_needs_no_labels_and_its_ids_stay_as_they_are(column, caplog):
    sheet(f"file,{column}", "a.png,007", "b.png,7", "c,007", "a.png,007", "d.png,")
    expected = {"007": ["a.png", "c.png"], "7": ["b.png"], "d.png": ["d.png"]}
    assert found("s.csv") == found(".") == found("a.png", ".", "s.csv") == expected
    assert "each is a case by itself: 'd.png'" in caplog.text
    assert "007" not in caplog.text


def test_the_patient_is_the_case_unless_another_column_is_chosen(caplog):
    sheet("study,file,patient,visit", "s1,a.png,p,1", "s2,b.png,p,2", "s3,c.png,q,1")
    assert found("s.csv") == {"p": ["a.png", "b.png"], "q": ["c.png"]}
    assert "--group-column can choose 'study', 'visit'" in caplog.text
    assert list(found("s.csv", group_column="study")) == ["s1", "s2", "s3"]
    with pytest.raises(InvalidInput, match="several patients"):
        found("s.csv", group_column="visit")
    for place in ("s.csv", "."):
        with pytest.raises(InvalidInput, match="no column 'ward'"):
            found(place, group_column="ward")


def test_a_row_of_totals_and_a_code_fence_are_no_cases():
    sheet("```csv", "file,patient,age", "a.png,p,40", "b.png,Total,40", "Total,,80", "```")
    assert found("s.csv") == {"p": ["a.png"], "Total": ["b.png"]}


def test_dicom_in_parquet_goes_by_study_too():
    files = [dicom(np.zeros((4, 4), np.uint8), StudyInstanceUID="1.2")] * 3
    cases = found(parquet(Path("s.parquet"), files, patient=["", "p", ""]))
    assert cases == {"1.2": ["s.parquet row 0", "s.parquet row 2"], "p": ["s.parquet row 1"]}


def test_dicom_goes_by_study_where_no_sheet_says_otherwise():
    for name, study in [("1", "1.2"), ("2", "1.3"), ("3", "1.2")]:
        Path(name).write_bytes(dicom(np.zeros((4, 4), np.uint8), StudyInstanceUID=study))
    studies = {"1.2": ["1", "3"], "1.3": ["2"]}
    assert found("1", "2", "3", "a.png") == studies | {"a.png": ["a.png"]}
    assert found(sheet("file,label", "1,x", "2,y", "3,x")) == studies
    assert found(sheet("file,patient", "1,p", "2,p", "3,")) == {"p": ["1", "2"], "1.2": ["3"]}
    assert found("s.csv", group_column="none") == studies


def test_a_sheet_with_no_cases_is_refused_unless_it_only_lies_in_the_folder():
    with pytest.raises(InvalidInput, match="choose one of 'file', 'who' with --group-column"):
        found(sheet("file,who", "a.png,p", "b.png,p"))
    sheet("case,file,familiarity,answered", "p,a.png,1,3", name="earlier answers.csv")
    sheet(name="answers.csv")
    assert list(found(".")) == ["a.png", "b.png", "c.png", "d.png"]
    Path("lists.xlsx").write_text("damaged")
    with pytest.raises(InvalidInput, match="unread, give --group-column none"):
        found(".")
    assert len(found(".", group_column="none")) == 4


def test_a_row_with_no_file_fails_its_case():
    sheet("file,patient", "a.png,p", "gone.png,p")
    (case,) = find_cases([Path("s.csv")], DataOptions()).values()
    with pytest.raises(BadImage, match="no such image"):
        list(case.images)[1].read()
    assert case.names == ["a.png", "gone.png (s.csv row 3)"]


def test_a_cases_rows_may_lie_anywhere_in_parquet_files():
    patients = np.random.default_rng(0).integers(0, 40, 300)
    for name, rows in [("train", range(200)), ("test", range(200, 300))]:
        columns = {"image": [{"bytes": b"%d" % row} for row in rows], "patient": patients[rows]}
        pyarrow.parquet.write_table(pyarrow.table(columns), f"{name}.parquet")
    cases = find_cases([Path("train.parquet"), Path("test.parquet")], DataOptions())
    read = {case: [int(image.read()) for image in own.images] for case, own in cases.items()}
    assert read == {str(p): np.flatnonzero(patients == p).tolist() for p in patients}
