"""Multi-label data. A result such as `a b: 10 0?` has the findings, and each image's marks."""

import json
import random
import re
import shutil

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from coinfer.core.findings import MOST_FINDINGS
from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from tests.coinfer.datasets.test_importers import sheet
from tests.coinfer.datasets.test_sheets import make
from tests.colours import png

CHEXPERT = (
    "No Finding,Enlarged Cardiomediastinum,Cardiomegaly,Lung Opacity,Lung Lesion,Edema,"
    "Consolidation,Pneumonia,Atelectasis,Pneumothorax,Pleural Effusion,Pleural Other,Fracture,"
    "Support Devices"
)


def source_of(place, options=""):
    return open_source(f"{place}?kind=multi-label" + f"&{options}" * bool(options))


def read(place, options="", split="train"):
    source = source_of(place, options)
    rows = ("".join("01?"[mark] for mark in row) for row in source.marks(split))
    return f"{' '.join(source.labels)}: {' '.join(rows)}"


def remarks(place):
    return "\n".join(source_of(place).remarks("train"))


def parquet(path, features=None, **columns):
    count = len(next(iter(columns.values())))
    images = [{"bytes": png((row,) * 3, 2)} for row in range(count)]
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pyarrow.parquet.write_table(
        pyarrow.table({"image": images, **columns}, metadata=metadata), path
    )
    return path.parent


@pytest.mark.parametrize(
    "both",
    [
        "big dent|rust",
        "rust; big dent;",
        "Big dent, rust",
        "rust,big dent",
        '["big dent", "\\u0072ust"]',
        "['big dent', 'rust']",
        "['big dent' 'rust']",
        "('big dent', 'rust')",
        "[big dent, rust]",
        "[‘big dent’, “rust”]",
        '{"choices": ["big dent", "rust"]}',
    ],
)
def test_a_cell_lists_findings(tmp_path, both):
    cell = '"' + both.replace('"', '""') + '"'
    assert read(sheet(tmp_path, "labels", cell, "No Finding")).lower() == "big dent rust: 11 00"


def test_a_full_stop_or_an_apostrophe_makes_no_other_finding(tmp_path):
    cells = "rust", '"moss sp., Rust."', "[‘bird’s eye’]"
    assert read(sheet(tmp_path, "labels", *cells)) == "bird’s eye moss sp. rust: 001 011 100"


@pytest.mark.parametrize(
    ("yes", "no", "unknown"),
    [("WAHR", "FALSCH", "-1"), ("✔️", "☐", "?"), ("1.00", "0.00", "(1.00)"), ("☑", "0", "1-")],
)
def test_marks_are_read_as_a_spreadsheet_shows_them(tmp_path, yes, no, unknown):
    rows = f"{yes},{unknown}", f"{no},{unknown}", f"{no},{yes}", f"{no},{no}"
    assert read(sheet(tmp_path, "a,b", *rows)) == "a b: 1? 0? 01 00"


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (["labels,type", ",CT", ",MR"], "every 'labels' .* is blank"),
        (["Finding Labels,Spacing[x,y]", ",0.14,0.16", ",0.14,0.17"], "'Finding Labels' .* blank"),
        (["Spacing[x,y]", "0.14,0.16", "0.14,0.17"], "no column|no labels"),
        (["a,b", "ja,nein", "nein,nein", "nein,ja"], "has 'ja', which is not 1, 0 or -1"),
    ],
)
def test_no_other_column_stands_in_for_findings_that_cannot_be_read(tmp_path, lines, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(sheet(tmp_path, *lines))


@pytest.mark.parametrize("none", ["no_findings", "Normal", "None", "healthy", "[]", "['OK']", "()"])
def test_no_finding_is_the_empty_set_and_a_blank_beside_it_is_unlabelled(tmp_path, none):
    assert read(sheet(tmp_path, "finding", "a", none, "")) == "a: 1 0"
    assert "row 4)': a row with a blank label" in remarks(tmp_path)


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("tags", ["a b", "a", "b", "no finding"], "a b: 11 10 01 00"),
        ("labels", ['"x, left|y"', "y"], "x, left y: 11 01"),
        ("labels", ['"y (left, old), z"', "z"], "y (left, old) z: 11 01"),
        ("target", ["0 2", "2", "0", "-1"], "0 2: 11 01 10"),
        ("labels", ["['a']", "None", "[]"], "a: 1 0"),
        ("labels", ["a", "unlabelled", "?"], "a: 1"),
        ("labels,blurry,flash", ["a,1,0", "b,0,1"], "a b: 10 01"),
        ("labels,a,b", ["a,1,-1", "b,0,1"], "a b: 1? 01"),
        ("a,b", ["1.0,FALSE", "no,Yes", "−1,0", "?,true"], "a b: 10 01 ?0 ?1"),
        ("a", ["1", "0"], "a: 1 0"),
        ("a,b", ["x,", ",x", "x,x"], "a b: 10 01 11"),
        ("a,b,normal", ["1,,", ",1,", ",,1", ",,"], "a b: 10 01 00"),
        ("a,b", ["1,0", "0,", ",", "0,1"], "a b: 10 0? 01"),
        ("a,b", ["1,", "-1,", ",1", "0,", ","], "a b: 10 ?0 01 00 00"),
        ("a,b,c,d", ["1,0,,-1", "0,0,,-1"], "a b: 10 00"),
        ("No Finding,a,b", ["1,,", ",1,", ",0,"], "a: 0 1 0"),
        ("a,b,site", ["1,,x", "0,,x", "0,1,y", "1,,y"], "a b: 1? 0? 01 10"),
        ("defect,good,rust", ["1,0,1", "0,1,0"], "defect rust: 11 00"),
        (
            "a,sex,isValid,Follow-up #,left_eye,left effusion,scan_id",
            ["1,0,0,0,1,0,0", "0,1,1,1,0,1,1"],
            "a left effusion: 10 01",
        ),
        ("finding: sex,b", ["1,0", "0,1"], "sex: 1 0"),
        ("N,M,D", ["1,0,0", "0,1,1"], "N M D: 100 011"),
    ],
)
def test_sheets(tmp_path, header, rows, expected):
    assert read(sheet(tmp_path, header, *rows)) == expected


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("labels", ["a", ""], "blank in 1 of 2 rows.*write `no finding`"),
        ("a,b", ["1,", ",1", ","], "blank in 1 of 3 rows.*write 0"),
        ("a,b", ["1,-1", "-1,1"], "1 and -1 alone"),
        ("labels", ["a|normal", "b|normal"], "both no finding and a finding.*row 2"),
        ("label", ["0", "1"], "'0', '1', which name none"),
        ("labels", ['"[1, 0, 0]"', '"[0, 1, 1]"'], "which name none"),
        ("labels", ["\"{'a': 1, 'b': 0}\""], "no list of names"),
        ("labels", ["", ""], "every 'labels' in .* is blank"),
        ("labels", ["normal", "[]"], "names no finding"),
        ("diagnosis,a,b", ["flu,1,0", "cold,0,1"], "may be in 'diagnosis' or in the columns"),
        ("label 1,label 2", ["a,b", "b,"], "several columns"),
        ("sex,age", ["0,50", "1,60"], "no column that is known to give the label"),
        ("labels", ["|".join(f"f{n}" for n in range(MOST_FINDINGS + 1))], "the limit is 100"),
        (",".join(f"f{n}x" for n in range(101)), [",".join("1" * 101)], "the limit is 100"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, header, rows, message):
    with pytest.raises(InvalidInput, match=message):
        read(sheet(tmp_path, header, *rows))


@pytest.mark.parametrize(
    ("header", "rows", "remark"),
    [
        ("labels", ["a|normal", "a"], "row 2': both no finding and a finding"),
        ("a,b", ["1,", "0,"], "marks no image for 'b'"),
        ("a,b", ["1,0", "0,"], "1 blank cells beside its 0s"),
        ("a,b", ["1,ja", "0,nein", "0,ja"], "'ja', which is not 1, 0 or -1, so it is not read"),
        ("a,male", ["1,0", "0,1"], "'male' in .* is not read as a finding"),
        ("a", ["1", "0", "ask"], "'ask', which is not 1, 0 or -1, and counts as not known"),
        ("a,b", ["1,0", "0,1", "0,2", "0,3"], "'2', which is not 1, 0 or -1, so it is not read"),
    ],
)
def test_what_is_left_out_is_named(tmp_path, header, rows, remark):
    assert re.search(remark, remarks(sheet(tmp_path, header, *rows)))


def test_the_label_column_names_a_list_or_several_columns(tmp_path):
    sheet(tmp_path, "No Finding,a,b,sex,seen,also", "1,,0,1,none,", ",1,,0,x|y,z", ",,1,0,y,")
    assert read(tmp_path, "label_column=b") == "b: 0 0 1"
    assert read(tmp_path, "label_column=Sex, a") == "sex a: 10 01 00"
    assert read(tmp_path, "label_column=seen") == "x y: 00 11 01"
    assert read(tmp_path, "label_column=seen,also") == "x y z: 000 111 010"
    with pytest.raises(InvalidInput, match="no column 'c'"):
        read(tmp_path, "label_column=a,c")
    with pytest.raises(InvalidInput, match=r"'seen' .* not 1, 0 or -1"):
        read(tmp_path, "label_column=a,seen")


def test_chexpert(tmp_path):
    rows = ["1.0" + "," * 13 + "1.0"] * 2 + [",0.0" + ",1.0" * 12, ",1.0,-1.0" + "," * 11, "," * 13]
    files = [f"train/patient0000{n // 2}/study{n}/view1_frontal.jpg" for n in range(5)]
    lines = [f"CheXpert-v1.0/{f},Male,50,Frontal,AP,{r}" for f, r in zip(files, rows, strict=True)]
    header = f"Path,Sex,Age,Frontal/Lateral,AP/PA,{CHEXPERT}"
    source = source_of(make(tmp_path, ",".join(files), train_csv="\n".join([header, *lines])))
    assert source.labels == tuple(CHEXPERT.split(",")[1:])
    tube = [0] * 12 + [1]
    expected = [tube, tube, [0] + [1] * 12, [1, -1] + [0] * 11, [0] * 13]
    assert source.marks("train").tolist() == expected
    assert source.groups("train").tolist() == [0, 0, 1, 1, 2]
    assert source.remarks("train") == []


def test_nih(tmp_path):
    rows = (
        "Image Index,Finding Labels,Follow-up #,Patient ID,Sex,OriginalImage[Width,Height],\n"
        "1_0.png,No Finding,0,1,M,4,4\n1_1.png,Pleural_Thickening|Mass,1,1,M,4,4\n"
    )
    make(tmp_path, "images/1_0.png,images/1_1.png", Data_Entry_2017_csv=rows)
    assert read(tmp_path) == "Mass Pleural_Thickening: 00 11"
    assert remarks(tmp_path) == ""
    with pytest.raises(InvalidInput, match="--kind multi-label"):
        open_source(str(tmp_path))


def test_roboflow(tmp_path):
    make(tmp_path, "train/1.jpg,train/2.jpg,train/3.jpg,valid/4.jpg")
    rows = "filename, Unlabeled, left, rust\n1.jpg, 0, 1, 1\n2.jpg, 1, 0, 0\n3.jpg, 0, 0, 0\n"
    make(tmp_path / "train", _classes_csv=rows)
    make(tmp_path / "valid", _classes_csv="filename, rust\n4.jpg, 1\n")
    assert read(tmp_path) == "left rust: 11 00"
    assert read(tmp_path, split="test") == "left rust: ?1"


def test_json_lines_and_workbooks(tmp_path):
    records = [{"file": f"{n}.png", "labels": own} for n, own in enumerate([["a", "b"], [], None])]
    make(tmp_path, "0.png,1.png,2.png", l_jsonl="\n".join(map(json.dumps, records)))
    assert read(tmp_path / "l.jsonl") == "a b: 11 00"
    book = openpyxl.Workbook()
    for row in [("file", "a", "b"), ("0.png", True, -1), ("1.png", False, 1.0)]:
        book.active.append(row)
    book.save(tmp_path / "l.xlsx")
    assert read(tmp_path / "l.xlsx") == "a b: 1? 01"


def test_an_image_has_the_findings_of_all_its_rows(tmp_path):
    rows = "image_id,class_name\n0,a\n1,No finding\n0,b\n1,No finding\n2,a\n2,No finding\n"
    assert read(make(tmp_path, "0.png,1.png,2.png", l_csv=rows)) == "a b: 11 00"
    assert "both no finding and a finding" in remarks(tmp_path)
    make(tmp_path, l_csv="file,finding,present\n0.png,a,1\n0.png,b,0\n")
    with pytest.raises(InvalidInput, match="'present' may say whether"):
        read(tmp_path)


def test_whole_lists_that_differ_contradict_each_other(tmp_path):
    rows = "annotation_id,annotator,choice,image\n1,1,a,0.png\n2,2,b,0.png\n3,1,a,1.png\n"
    assert read(make(tmp_path, "0.png,1.png", l_csv=rows)) == "a: 1"
    make(tmp_path, l_csv="file,labels\n0.png,a|b\n0.png,a\n1.png,a|b\n1.png,B|a\n")
    assert read(tmp_path) == "a b: 11"
    assert "contradict each other" in remarks(tmp_path)


def test_a_sheet_says_nothing_of_another_sheets_findings(tmp_path):
    sheets = {"x_csv": "file,a\n0.png,1\n1.png,0\n", "y_csv": "file,b\n1.png,1\n2.png,0\n"}
    assert read(make(tmp_path, "0.png,1.png,2.png", **sheets)) == "a b: 1? 01 ?0"


def test_withheld_test_labels_are_not_read_as_no_finding(tmp_path):
    sheet(tmp_path, "labels,split", "a,train", "b,train", ",test")
    assert read(tmp_path, split="test") == "a b: "
    sheet(tmp_path, "No Finding,a,split", "1,0,train", ",1,train", ",,test")
    assert read(tmp_path, split="test") == "a: "


def test_a_picture_has_the_findings_of_all_its_folders(tmp_path):
    make(tmp_path, "a/1.png,a/2.png,a+b/3.png,b/7.png,healthy/4.png")
    shutil.copy(tmp_path / "a/2.png", tmp_path / "b/other.png")
    assert read(tmp_path) == "a b: 10 11 11 01 00"
    shutil.copy(tmp_path / "a/1.png", tmp_path / "healthy")
    assert read(tmp_path) == "a b: 11 11 01 00"
    assert "1.png': both no finding and a finding" in remarks(tmp_path)


def test_a_sheet_adds_to_class_folders(tmp_path):
    make(tmp_path, "a/1.png,new/2.png,normal/3.png", l_csv="file,label\nnew/2.png,no finding\n")
    assert read(tmp_path) == "a: 1 0 0"
    make(tmp_path, l_csv="file,label\nnew/2.png,b\na/1.png,a|b\n")
    assert read(tmp_path) == "a b: 11 01 00"
    assert remarks(tmp_path) == ""


def test_parquet_lists(tmp_path):
    parquet(tmp_path / "train-0.parquet", labels=[["b, c", "a"], [], None], ok=[True] * 3)
    parquet(tmp_path / "train-1.parquet", labels=[[], None], ok=[True] * 2)
    parquet(tmp_path / "test.parquet", labels=[None])
    assert read(tmp_path) == "a b, c: 11 00 00"
    assert "test.parquet' has no labels" in remarks(tmp_path)
    assert source_of(tmp_path).load("train", 2).pixels[:, 0, 0, 0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("wrap", [lambda each: {"feature": each}, lambda each: [each]])
def test_parquet_numbers_declare_their_findings(tmp_path, wrap):
    features = {"labels": wrap({"names": ["No Finding", "z", "rare", "a"]})}
    parquet(tmp_path / "train.parquet", features, labels=[[1, 3], [0], [], [-1]])
    assert read(tmp_path) == "z rare a: 101 000 000"
    parquet(tmp_path / "train.parquet", features, labels=[[4]])
    with pytest.raises(InvalidInput, match="has the number 4"):
        read(tmp_path)


def test_parquet_columns(tmp_path):
    features = {"c": {"names": ["unlabeled", "uncertain", "absent", "present"]}}
    columns = {"a": [True, False, None], "b": [1.0, -1.0, 0.0], "c": [3, 2, 1], "sex": [0, 1, 0]}
    parquet(tmp_path / "train.parquet", features, **columns, patient=["0", "1", "1"])
    assert read(tmp_path) == "a b c: 111 0?0 ?0?"
    assert read(tmp_path, "label_column=c,a") == "c a: 11 00"
    assert source_of(tmp_path).groups("train").tolist() == [0, 1, 1]


def test_the_fingerprint_covers_the_kind_the_findings_and_every_mark(tmp_path):
    prints = {open_source(str(sheet(tmp_path, "label", "a", "a"))).fingerprint()}
    sheets = [
        ("label", "a", "a"),
        ("a", "1", "0"),
        ("a,b", "1,0", "0,0"),
        ("a,c", "1,0", "0,0"),
        ("a,b", "1,-1", "0,0"),
        ("a,b", "1,0", "0,-1"),
    ]
    prints |= {source_of(sheet(tmp_path, *rows)).fingerprint() for rows in sheets}
    assert len(prints) == len(sheets) + 1
    assert source_of(sheet(tmp_path, "labels", "a", "none")).fingerprint() in prints


def test_a_finding_of_the_test_split_changes_a_parquet_fingerprint(tmp_path):
    before = source_of(parquet(tmp_path / "train.parquet", labels=[["a"], []])).fingerprint()
    assert source_of(parquet(tmp_path / "test.parquet", labels=[["a"]])).fingerprint() == before
    assert source_of(parquet(tmp_path / "test.parquet", labels=[["b"]])).fingerprint() != before


@pytest.mark.parametrize("seed", range(10))
def test_every_form_gives_the_same_marks(tmp_path, seed):
    pick, names = random.Random(seed), ["big dent", "crack", "rust"]
    marks = [[1, 1, 1]] + [[pick.randrange(2) for _ in names] for _ in range(6)]
    lists = [[name for name, mark in zip(names, row, strict=True) if mark] for row in marks]
    cells = ['"' + (pick.choice(["|", "; "]).join(own) or "none") + '"' for own in lists]
    (tmp_path / "p").mkdir()
    places = [
        sheet(tmp_path / "c", ",".join(names), *(",".join(map(str, row)) for row in marks)),
        sheet(tmp_path / "l", "labels", *cells),
        parquet(tmp_path / "p" / "train.parquet", labels=lists),
    ]
    assert [source_of(place).marks("train").tolist() for place in places] == [marks] * 3
