"""Sheets from tools and public sets, and those that must never fall back to folder names."""

import csv
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.datasets.catalog import open_source
from coinfer.datasets.importers.cells import split_cells
from coinfer.datasets.options import DataOptions
from coinfer.errors import InvalidInput
from tests.coinfer.datasets.test_sheets import make, read, remarks
from tests.network import refusal, run


def sheet(folder, header, *rows):
    """Row n is about the image n.png."""
    images = ",".join(f"{n}.png" for n in range(len(rows)))
    lines = [f"file,{header}", *(f"{n}.png,{row}" for n, row in enumerate(rows))]
    return make(folder, images, l_csv="\n".join(lines))


def labels(spec):
    source = open_source(str(spec))
    return [source.labels[target] for target in source.targets("train")]


@pytest.mark.parametrize("column", ["choice", "quality"])
def test_label_studio_names_a_file_by_its_upload_and_never_by_its_task(tmp_path, column):
    rows = [
        f"annotation_id,annotator,{column},id,image,lead_time",
        "7,1,light,1,/data/upload/3/4a47a0db-2.png,1.5",
        "8,1,dark,2,/data/local-files/?d=scans/1.png,2",
        "9,1,dark,3,/data/upload/3/586e508f-Left_eye_2.png,2",
    ]
    make(tmp_path, "scans/1.png,scans/2.png,scans/Left eye (2).png", l_csv="\n".join(rows))
    assert read(tmp_path) == "1.png=dark 2.png=light Left eye (2).png=dark"
    assert open_source(str(tmp_path)).table.importers == ["Label Studio"]


def test_label_studios_own_media_folder_keeps_its_hashes(tmp_path):
    rows = "annotation_id,annotator,choice,image\n1,1,a,/data/upload/1/0123abcd-x.png\n"
    assert read(make(tmp_path, "upload/1/0123abcd-x.png", l_csv=rows)) == "0123abcd-x.png=a"


def test_columns_of_flags_beside_a_sheet_of_labels_are_no_classes(tmp_path):
    flags = "file,blurry,flash\n0.png,1,1\n1.png,0,0\n2.png,1,0\n"
    assert labels(make(sheet(tmp_path, "label", *"abc"), notes_csv=flags)) == [*"abc"]


def test_patients_are_known_without_their_zeros(tmp_path):
    images = "train/002/a.png,train/003/b.png,train/005/c.png"
    with pytest.raises(InvalidInput, match="names folders"):
        labels(make(tmp_path, images, train_csv="BraTS21ID,MGMT_value\n2,1\n3,0\n5,1\n"))


def test_a_row_number_does_not_stand_in_for_files_that_are_not_there(tmp_path):
    make(tmp_path, "1.png,2.png", l_csv="id,image,label\n1,x-2.png,a\n2,x-1.png,b\n")
    with pytest.raises(InvalidInput, match=r"'image' .* names no image"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("header", "rows", "expected", "remark"),
    [
        ("defect,good", ["1,0", "0,1"], "defect good", ""),
        ("a,b", ["1,0", "0,0", "0,1"], "a b", "(l.csv row 3)': a row with no mark"),
        ("a,b", ["1,0", "1,1", "0,1"], "a b", "(l.csv row 3)': a row with several marks"),
        ("a,b", ["1.0,", "-1.0,", ",1.0"], "a b", "(l.csv row 3)': a row with -1"),
        ("a,b,Unlabeled", ["1,0,0", "0,0,1", "0,1,0"], "a b", "a row with no mark"),
        ("a,b", ["TRUE,FALSE", "FALSE,TRUE"], "a b", ""),
        ("defect,good", ["1E+00,0", "0,1", "0,1", "1,yes?"], "defect good good", "not 0 or 1"),
        ("target,flipped", ["1,0", "0,1"], "1 0", ""),
        ("cap,label,nut", ["1,0,0", "0,1,0", "0,0,1"], "cap label nut", ""),
        ("label", ["0", "-1", "1"], "0 1", "a row with the label -1"),
        ("label", ["-1", "+1", ""], "-1 +1", "a row with a blank label"),
        ("label", ["-2", "-1", "0"], "-2 -1 0", ""),
        ("label", ["-1", "1"], "-1 1", ""),
        ("label", ["+", "-", "++"], "+ - ++", ""),
        ("label", ["crack", "-"], "crack -", ""),
        ("label", ["Na", "K", "NA"], "Na K", "(l.csv row 4)': a row with a blank label"),
        ("label", ["cat", "no_label", "Unlabeled"], "cat", "skipped 2"),
    ],
)
def test_cells_mean_what_their_column_says(tmp_path, header, rows, expected, remark):
    assert labels(sheet(tmp_path, header, *rows)) == expected.split()
    assert remark in remarks(tmp_path) if remark else not remarks(tmp_path)


@pytest.mark.parametrize(
    "cell",
    [
        *("a|b", "a;b", "a; b", '"a,b"', '"a, b"', "a b", "a/b", "a + b", "a and b"),
        *("\"['a', 'b']\"", '"{""choices"": [""a"", ""b""]}"'),
    ],
)
def test_several_labels_are_named_and_there_is_a_way_on(tmp_path, cell):
    sheet(tmp_path, "label", "a", cell, "b")
    with pytest.raises(InvalidInput, match=r"l.csv row 3 has several labels.*--several-labels"):
        open_source(str(tmp_path))
    assert labels(f"{tmp_path}?several_labels=skip") == ["a", "b"]
    assert len(set(labels(f"{tmp_path}?several_labels=keep"))) == 3


@pytest.mark.parametrize(
    "names",
    [
        ["guinea pig", "pig"],
        ["3+3", "3+4", "4+3", "4+4", "negative"],
        ["0", "0,5", "1", "1,5"],
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5"],
        ["1", "1,5", "2", "2,5", "3", "3,5", "4", "4,5", "5", "ungradable"],
        ["2", "2,5", "3,5", "4", "5"],
        ["1 mm", "1,5 mm", "2,25 mm"],
        ["3+3", "3+4", "4+3", "4+4", "3+4+5", "4+3+5"],
        ["3 + 3", "3 + 4", "4 + 3", "4 + 4", "benign"],
        ["ER+/PR+", "ER+/PR-", "ER-/PR+", "ER-/PR-"],
        ["A+", "A", "B+", "B", "AB+"],
        ["G3+G3", "G3+G4", "G4+G3", "G4+G4"],
        ["G3 + G3", "G3 + G4", "G4 + G3", "G4 + G4"],
        ["0", "1+", "2+", "3+"],
        ["Gleason 3+3", "Gleason 3+4", "Gleason 4+3", "Gleason 4+4", "Gleason 4+5", "benign"],
        ["CD4+ T cell", "CD8+ T cell", "T cell", "HER2+", "HER2"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["melanoma, benign", "melanoma, malignant", "AP/PA", "salt and pepper"],
        [f"{shade} {colour}" for shade in ("dark", "light") for colour in ("red", "blue", "grey")],
        ["basal cell carcinoma", "squamous cell carcinoma", "No Finding"],
    ],
)
def test_a_name_of_several_words_is_one_class(names):
    assert split_cells(names, DataOptions()) == {name: (name,) for name in names}


@pytest.mark.parametrize(
    ("a", "mark", "b"),
    [
        ("1", ",", "5"),
        ("1", "+", "2"),
        ("B1", "+", "B2"),
        ("1+", "/", "2+"),
        ("CD4+", " and ", "CD8+"),
        ("CD4+", " ", "CD8+"),
    ],
)
def test_numbered_classes_in_one_cell_are_no_grade(a, mark, b):
    assert split_cells([a, b, a + mark + b], DataOptions())[a + mark + b] == (a, b)


def test_half_steps_are_told_from_lists_by_the_rest_of_their_column():
    assert split_cells([*"012345", "2,5", "3,5"], DataOptions())["2,5"] == ("2,5",)
    assert split_cells([*map(str, range(28)), "0,25", "7,25"], DataOptions())["7,25"] == ("7", "25")
    assert split_cells(["1,5", "2,5", "1,2"], DataOptions())["2,5"] == ("2", "5")
    assert split_cells(["1,5", "2,5", "1,5;blur"], DataOptions())["1,5;blur"] == ("1,5", "blur")


def test_a_plus_divides_classes_whether_or_not_they_end_in_a_digit():
    names = ("covid19", "flu", "rsv")
    assert split_cells([*names, cell := "+".join(names)], DataOptions())[cell] == names


@given(
    st.lists(st.sets(st.sampled_from(["rust", "scab", "rot", "mildew"]), min_size=2), min_size=1),
    st.sampled_from(["|", ";", "; ", ",", ", ", " ", "/", " & "]),
)
def test_any_list_of_known_classes_is_divided(sets, separator):
    cells = {separator.join(sorted(each)): tuple(sorted(each)) for each in sets}
    found = split_cells([*cells, "rust", "scab", "rot", "mildew"], DataOptions())
    assert found.items() >= cells.items()


def test_chexpert_is_refused_by_its_findings_and_its_folders_are_patients(tmp_path):
    names = [f"train/patient0{n // 2}/study{n}/view.png" for n in range(4)]
    marks = ["1.0,,", ",1.0,1.0", ",1.0,", ",,-1.0"]
    lines = [f"Set-v1/{name},F,{mark}" for name, mark in zip(names, marks, strict=True)]
    header = "Path,Sex,No Finding,Edema,Effusion"
    make(tmp_path, ",".join(names), train_csv="\n".join([header, *lines]))
    with pytest.raises(InvalidInput, match=r"'No Finding', 'Edema', 'Effusion'.*row 3, 5"):
        open_source(str(tmp_path))
    assert labels(f"{tmp_path}?several_labels=skip") == ["No Finding", "Edema"]
    source = open_source(f"{tmp_path}?label_column=Edema")
    assert (labels(source.spec), source.groups("train").tolist()) == ([*"0110"], [0, 0, 1, 1])


@pytest.mark.parametrize(
    "ids", [("2.04121E+11", "2.04122E+11"), ("2.04E+09", "7"), ("204121000000", "204122000000")]
)
def test_ids_that_excel_rounded_are_refused(tmp_path, ids):
    sheet(tmp_path, "label,patient", *(f"a,{each}" for each in ids))
    with pytest.raises(InvalidInput, match="rounded"):
        open_source(str(tmp_path))
    assert labels(f"{tmp_path}?group_column=none") == ["a", "a"]


def test_a_workbook_keeps_ids_of_up_to_fifteen_digits(tmp_path):
    def groups(*ids):
        book = openpyxl.Workbook()
        for row in [("file", "label", "patient"), *((n, "a", i) for n, i in enumerate(ids))]:
            book.active.append(row)
        book.save(make(tmp_path, "0.png,1.png") / "l.xlsx")
        return open_source(str(tmp_path)).groups("train").tolist()

    assert groups(204121000123, 204121000124) == [0, 1]
    with pytest.raises(InvalidInput, match="rounded"):
        groups(20412100012345678, 20412100012345679)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,verdict\np1/1.png,ill\np2/2.png,well\n", "one of 'verdict' with --label-column"),
        ("file,label\nx.png,ill\ny.png,well\n", "names no image"),
        ("file,label\np1/1.png,\np2/2.png,\n", "every label .* is blank"),
        ("file,label\n", "has no rows"),
        ("file,patient\np1/1.png,p1\np2/2.png,p2\n", "are its groups"),
        ("Nr,Befund\np1,ill\np2,ill\n", "'Nr' .* names folders"),
        ("p1,ill\np2,ill\n", "names folders"),
        ("patient_id,label\np9,ill\n", "names folders or groups"),
        ("file,blurry,flash\n1.png,0,0\n2.png,0,0\n3.png,1,0\n", "marks 'blurry', 'flash'"),
        ("patient,diagnosis\np1,ill\np2,well\n", "'patient' .* names folders"),
        ("file,label\np1/1.png,bénin\n".encode("cp1252"), "save it as UTF-8"),
        ("file,label\np1/1.png,-\np2/2.png,a\np2/3.png,b\n", "'-' .* may be a class"),
    ],
)
def test_a_sheet_that_cannot_be_used_never_makes_patients_the_classes(tmp_path, text, cause):
    make(tmp_path, "p1/1.png,p2/2.png,p2/3.png", labels_csv=text)
    with pytest.raises(InvalidInput, match=cause):
        open_source(str(tmp_path))
    assert labels(f"{tmp_path}?label_column=none") == ["p1", "p2", "p2"]


def test_a_patients_number_that_equals_a_label_makes_no_folder_a_class(tmp_path):
    rows = "file,label\n1/a.png,0\n2/b.png,1\n3/c.png,1\n"
    assert labels(make(tmp_path, "1/a.png,2/b.png,3/c.png,4/d.png", l_csv=rows)) == [*"011"]


@pytest.mark.parametrize(
    "text",
    [
        "cat,cats\ndog,dogs\n",
        "class,aliases\ncat,cats\ndog,\n",
        "id,label\n0,cat\n1,dog\n",
        "folder,count\ncat,20\ndog,30\n",
        "file,patient\ncat/1.png,a\ndog/2.png,b\n",
    ],
)
def test_a_list_of_classes_or_of_patients_leaves_class_folders_as_they_are(tmp_path, text):
    assert labels(make(tmp_path, "cat/a1.png,dog/a2.png,cat/1.png,dog/2.png", l_csv=text)) == [
        *("cat", "cat", "dog", "dog")
    ]


def test_check_writes_the_table_for_a_person_to_correct(tmp_path):
    rows = "=a,P1,north,train", "a|b,P1,,train", ",P2,,train", "b,P3,south,test"
    data, written = sheet(tmp_path / "data", "dx,patient,site,split", *rows), tmp_path / "out.csv"
    result = run("check", "--data", data, "--sheet", written)
    assert (result.returncode, "several labels" in result.stderr) == (2, True)
    assert list(csv.reader(written.read_text().splitlines()))[:3] == [
        ["file", "label", "group", "site", "split"],
        ["data/0.png", "'=a", "P1", "north", "train"],
        ["data/1.png", "a|b", "P1", "", "train"],
    ]
    skipping = [open_source(f"{each}?several_labels=skip") for each in (data, written)]
    assert skipping[0].fingerprint() == skipping[1].fingerprint()
    written.write_text(written.read_text().replace("a|b", "b"))
    assert "a new file" in refusal(run("check", "--data", data, "--sheet", written))
    report = json.loads(run("check", "--data", written, "--json").stdout)
    assert (report["importers"], report["classes"]) == (["sheet"], {"=a": 1, "b": 1})
