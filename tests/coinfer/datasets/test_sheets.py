import json
import unicodedata

import openpyxl
import pytest

from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from coinfer_cli.terminal import to_csv
from tests.colours import png

ROWS = [("scans/007.png", "bénin"), ("scans/Left eye.JPG", "malin"), ("scans/c.png", "bénin")]
CLEAN = "file,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS)


def make(folder, images="", **sheets):
    """Images are separated by commas, and `labels_csv` is written as labels.csv."""
    for name in filter(None, images.split(",")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(png((sum(name.encode()) % 256,) * 3, 2))
    for name, text in sheets.items():
        path = folder / ".".join(name.rsplit("_", 1))
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def read(spec, split="train"):
    source = open_source(str(spec))
    targets = source.targets(split)
    names = (name.rsplit("/", 1)[1] for name, _ in source.encoded(split, range(len(targets))))
    return " ".join(f"{n}={source.labels[t]}" for n, t in zip(names, targets, strict=True))


def remarks(spec):
    return "\n".join(open_source(str(spec)).remarks("train"))


@pytest.fixture
def clinic(tmp_path):
    return make(tmp_path, ",".join(name for name, _ in ROWS))


FORMS = {
    "a byte order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n")),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a title and blank rows": "Eye study, 2024\n,\n\n" + CLEAN + ",\n\n",
    "no header": CLEAN.partition("\n")[2],
    "other names": CLEAN.replace("file,label", '"Image ID", Diagnosis '),
    "Windows paths": CLEAN.replace("scans/", "C:\\Users\\me\\Scans\\"),
    "bare names": CLEAN.replace("scans/", ""),
    "no extension, and zeros lost": "id,label\n7,bénin\nleft EYE,malin\nc,bénin\n",
    "converted images": CLEAN.replace(".png", ".dcm"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "a repeated row, in another order": CLEAN.replace("\n", "\nscans/c.png,bénin\n", 1),
    "a row number": ",id,file,label\n" + "".join(f"0,7,{n},{label}\n" for n, label in ROWS),
    "a column for each class": "image,bénin,malin\n007,1.0,0.0\nLeft eye,0,1\nc,1,0\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_sheet_as_people_save_it_equals_the_clean_one(clinic, form):
    clean = open_source(str(make(clinic, labels_csv=CLEAN))).fingerprint()
    make(clinic, labels_csv=FORMS[form])
    for spec in (clinic, clinic / "labels.csv"):
        assert read(spec) == "007.png=bénin Left eye.JPG=malin c.png=bénin"
        assert (open_source(str(spec)).fingerprint(), remarks(spec)) == (clean, "")


def test_excel_and_json_lines(clinic):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Images")
    for row in [["Study"], [], ["File name", "Grade"], [7, 1.0], ["c.png", 2]]:
        sheet.append(row)
    book.save(clinic / "list.xlsx")
    assert read(clinic) == "007.png=1 c.png=2"
    lines = [json.dumps({"file_name": name, "label": label}) for name, label in ROWS[1:]]
    make(clinic, metadata_jsonl="\n".join(lines))
    assert read(clinic / "metadata.jsonl") == "Left eye.JPG=malin c.png=bénin"


def test_kaggle_has_no_labelled_test_split(tmp_path):
    make(
        tmp_path,
        "train_images/1.png,train_images/2.png,test_images/1.png",
        train_csv="id_code,diagnosis\n1,rust\n2,healthy\n",
        test_csv="id_code\n1\n",
        sample_submission_csv="id_code,diagnosis\n1,rust\n",
    )
    for spec in (tmp_path, tmp_path / "train.csv"):
        assert (read(spec), read(spec, "test")) == ("1.png=rust 2.png=healthy", "")
        assert open_source(str(spec)).files()[-2] == tmp_path / "train_images/1.png"


def test_hugging_face_has_a_sheet_in_each_split(tmp_path):
    make(tmp_path / "train", "1.png", metadata_csv="file_name,label\n1.png,cat\n")
    make(tmp_path / "test", "1.png", metadata_csv="file_name,label\n1.png,dog\n")
    assert (read(tmp_path), read(tmp_path, "test")) == ("1.png=cat", "1.png=dog")


def test_columns_give_the_split_the_site_and_the_group(tmp_path):
    rows = "1,a,Train,north,P1\n2,b,,south,p1\n3,a,train,,\n4,b,VAL,north,P2\n"
    make(tmp_path, "1.png,2.png,3.png,4.png", x_csv="file,class,split,hospital,Patient ID\n" + rows)
    source = open_source(str(tmp_path))
    assert read(tmp_path, "test") == "4.png=b"
    assert source.sites("train") == ["north", "south", ""]
    assert (source.groups("train").tolist(), source.groups("test").tolist()) == ([0, 0, 1], [2])
    make(tmp_path, x_csv="file,class,split,hospital,Patient ID\n" + rows.replace("p1", "p3"))
    assert open_source(str(tmp_path)).fingerprint() != source.fingerprint()


def test_what_is_left_out_is_counted_and_named(tmp_path):
    rows = "1.png,a\n2.png,\n3.png,a\n3.png,b\ngone.png,a\nlost.png,b\n5.png,a\n"
    make(tmp_path, "i/1.png,i/2.png,i/3.png,i/4.png,i/5.png,j/5.png", l_csv="file,label\n" + rows)
    assert read(tmp_path) == "1.png=a"
    assert remarks(tmp_path).replace(str(tmp_path), "").splitlines() == [
        "skipped 1, '2.png (l.csv row 3)': a row with a blank label",
        "skipped 2, 'gone.png (l.csv row 6)', 'lost.png (l.csv row 7)': a row with no file",
        "skipped 1, '5.png (l.csv row 8)': a row that fits several files; add its folder, or give "
        "--image-folder",
        "skipped 1, '/i/3.png (l.csv row 4, l.csv row 5)': rows that contradict each other on its "
        "label",
        "skipped 1, '/i/4.png': a file with no row in the sheet",
    ]


def test_a_missing_file_is_not_replaced_by_its_namesake(tmp_path):
    make(tmp_path, "a/1.png,a/2.png,b/2.png", l_csv="file,label\na/2.png,x\nb/1.png,y\n")
    assert read(tmp_path / "l.csv") == "2.png=x"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,label,diagnosis\nc.png,a,b\n", "'label', 'diagnosis'; choose one with --label-col"),
        ("file,kind,note\nc.png,a,b\n", "one of 'kind', 'note' with --label-column"),
        ("image,path,label\nc.png,007.png,a\n", "'image', 'path'; choose one with --file-column"),
        ("file,label\nx.png,a\n", "names no image .* --image-folder"),
        ("file,label\nc.png,\n", "every label .* is blank"),
        ("file,label\n", "has no rows"),
        ("file,label\nc.png,a,b\n", "row 2 .* more cells"),
        ('file,label\nc.png,"a\n007.png,b\n', "close its quote"),
        ("file,label\nc.png,Mass|Nodule\n", "several labels"),
        ("file,label,split\nc.png,a,fold 1\n", "'fold 1'; write train, val or test"),
        ("file,label\nc.png,a\x1b[0m\n", "has a control character"),
        (CLEAN.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_its_cause(clinic, text, cause):
    for spec in (make(clinic, labels_csv=text) / "labels.csv", clinic):
        with pytest.raises(InvalidInput, match=cause):
            open_source(str(spec))


def test_options_choose_columns_and_travel_in_the_spec(clinic):
    make(clinic / "scans", "x.png")
    (clinic / "lists").mkdir()
    sheet = make(clinic / "lists", l_csv="file,label,dx\nx,a,b\n") / "l.csv"
    source = open_source(f"{sheet}?label_column=DX&image_folder={clinic}/scans")
    assert read(source.spec) == "x.png=b"
    assert open_source(str(sheet), like=source.spec).fingerprint() == source.fingerprint()


def test_a_corrected_sheet_of_predictions_adds_to_class_folders(tmp_path):
    data = make(tmp_path / "pets", "cat/1.png,dog/2.png,new/=3.png,new/4.png,new/5.png")
    rows = [["file", "label", "probability"], ["=3.png", "-ve", 0.5], ["pets/new/4.png", "Cat", 1]]
    make(data, checked_csv=to_csv(rows))
    assert read(data) == "1.png=cat 2.png=dog 4.png=cat =3.png=-ve"
    assert "5.png': a file with no row" in remarks(data)
    assert data / "checked.csv" in open_source(str(data)).files()
    make(data, checked_csv="file,label\ndog/2.png,cat\n")
    assert "2.png=cat" in read(data)


def test_a_table_beside_class_folders_that_says_nothing_new_trains_nothing_again(tmp_path):
    before = open_source(str(make(tmp_path, "cat/1.png,dog/2.png"))).fingerprint()
    for text in ["name,age\nTom,3\n", "file,label\n1.png,0\n2.png,1\n", "file,class\n1.png,Cat\n"]:
        assert open_source(str(make(tmp_path, notes_csv=text))).fingerprint() == before


def test_folders_of_patients_are_no_classes(tmp_path):
    make(tmp_path, "p1/1.png,p2/2.png", l_csv="file,label\np1/1.png,ill\np2/2.png,well\n")
    assert read(tmp_path) == "1.png=ill 2.png=well"


def test_the_class_can_come_from_the_file_name(tmp_path):
    names = "train/pitted_surface_12.jpg,train/cat.3.png,train/rolled-in (2).png,train/5.png"
    spec = f"{make(tmp_path, names + ',test/cat7.png')}?class_from_name=true"
    assert open_source(spec).labels == ("cat", "pitted_surface", "rolled-in")
    assert read(spec, "test") == "cat7.png=cat"
    assert "5.png': no class in its name" in remarks(spec)


@pytest.mark.parametrize(
    ("name", "train"),
    [
        ("sheet", "benign benign malignant"),
        ("competition", "healthy rust"),
        ("names?class_from_name=true", "crazing crazing pitted_surface"),
        ("unlabelled-val", "fox owl"),
        ("sheet-label-studio-prefix", "dark " * 5 + "light " * 5),
        ("sheet-nih?several_labels=skip", "Mass No Finding Nodule"),
        ("folders-anomalib-mask", "NG NG good"),
        ("folders-cvat-no-label", "cat dog dog"),
    ],
)
def test_the_shared_examples(shared_data, name, train):
    source = open_source(f"{shared_data}/misread/{name}")
    labels = sorted(source.labels[target] for target in source.targets("train"))
    assert " ".join(labels) == train.strip()
    assert not len(source.targets("test"))
