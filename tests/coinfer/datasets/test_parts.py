"""Data of the kind `anomaly`: which images are good parts, and where their masks are."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from coinfer.datasets.catalog import open_source
from coinfer.datasets.mask_files import marked
from coinfer.datasets.source import SPLITS
from coinfer.errors import InvalidInput


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def photo(seed):
    return png(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8))


def mask(row):
    pixels = np.zeros((16, 16), np.uint8)
    pixels[row] = 255
    return png(pixels)


def write(top, names="", masks=""):
    """Each mask marks the row of its position in `masks`."""
    for make, own in ((photo, names), (mask, masks)):
        for number, name in enumerate(own.split()):
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(make(number))
    return top


def parts(place, options=""):
    return open_source(f"{place}?kind=anomaly{options}")


def verdicts(source):
    """As `+` for a good image and `-` for a bad one, with a slash before the test split."""
    return "/".join("".join("-+"[int(good)] for good in source.is_good(s)) for s in SPLITS)


def marked_rows(source, split):
    masks = source.masks(split, np.arange(len(source.targets(split))))
    return [own and np.flatnonzero(marked(own).any(1)).tolist() for own in masks]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("1.png 2.png", "++/"),
        ("images/1.png images/2.png", "++/"),
        ("good/1.png", "+/"),
        ("NG/1.png OK/1.png", "-+/"),
        ("fail/1.png pass/1.png", "-+/"),
        ("abnormal/1.png normal/1.png", "-+/"),
        ("defect_free/1.png not_ok/1.png scratch/1.png", "+--/"),
        ("good/1.png good/rejected/1.png", "+-/"),
        ("good/1.png ok/1.png", "+-/"),
        ("train/good/1.png test/crack/1.png test/good/1.png", "+/-+"),
        ("anomaly/train/good/1.png anomaly/test/crack/1.png", "+/-"),
        ("good/train/1.png good/test/1.png crack/test/1.png", "+/-+"),
        ("2025-03-01/1.png 2025-03-02/1.png 2025/03/04/1.png", "+++/"),
        ("cam1/1.png camera_left/1.png", "++/"),
        ("2025-03-01/ng/1.png 2025-03-01/ok/1.png 2025-03-02/ok/1.png", "-++/"),
        ("left/dent/1.png left/good/1.png right/good/1.png", "-++/"),
    ],
)
def test_folders_tell_good_parts_from_bad(tmp_path, names, expected):
    source = parts(write(tmp_path, names))
    assert verdicts(source) == expected
    assert not source.remarks("train")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("1.png good/1.png bad/1.png", "-+/"),
        ("cam1/1.png good/1.png", "+/"),
        ("1.png unlabelled/1.png", "+/"),
        ("train/1.png test/1.png", "+/"),
    ],
)
def test_an_image_that_may_be_bad_is_skipped(tmp_path, names, expected):
    source = parts(write(tmp_path, names))
    assert verdicts(source) == expected
    reasons = [each.reason for split in SPLITS for each in source.skipped(split)]
    assert reasons == ["not labelled good or bad"]


def test_a_plain_training_split_beside_a_labelled_test_split_is_good_and_says_so(tmp_path):
    source = parts(write(tmp_path, "train/1.png test/good/1.png test/hole/1.png"))
    assert verdicts(source) == "+/+-"
    assert "all count as good" in source.notes()[0]


@pytest.mark.parametrize(
    ("names", "inside", "message"),
    [
        ("0/1.png 1/1.png", "", "'0', '1'; .* --normal"),
        ("crack/1.png", "", "'crack'; .* --normal"),
        ("1.png 2.png bad/1.png", "", "'bad' and 2 images with no label; .* --normal"),
        ("cam1/1.png cam1/2.png cam1/ng/1.png", "", "'ng' and 2 images"),
        ("bad/1.png", "bad", "'bad'; "),
        ("test/good/1.png test/hole/1.png", "test/hole", "'hole'; "),
        ("ok_1.png ng_2.png", "", "'ng_2.png' .* --class-from-name"),
        ("a/train/good/1.png a/test/cut/1.png b/train/good/1.png", "", "for each product"),
    ],
)
def test_no_good_class_is_guessed(tmp_path, names, inside, message):
    with pytest.raises(InvalidInput, match=message):
        parts(write(tmp_path, names) / inside).is_good("train")


def test_normal_names_the_good_class_and_is_in_the_fingerprint(tmp_path):
    write(tmp_path, "0/1.png 1/1.png")
    first, second = parts(tmp_path, "&normal=0"), parts(tmp_path, "&normal=1")
    assert (verdicts(first), verdicts(second)) == ("+-/", "-+/")
    assert first.fingerprint() != second.fingerprint()
    assert verdicts(parts(write(tmp_path / "0", "2.png"), "&normal=fine")) == "++/"


def test_mvtec_masks_go_to_the_image_of_their_class_and_change_no_fingerprint(tmp_path):
    write(tmp_path, "train/good/000.png test/cut/000.png test/good/000.png test/hole/000.png")
    before = parts(tmp_path).fingerprint()
    masks = "cut/000_mask.png hole/000_mask.png hole/000_mask_1.png hole/007_mask.png"
    write(tmp_path / "ground_truth", masks=masks)
    source = parts(tmp_path)
    assert marked_rows(source, "train") == [None]
    assert marked_rows(source, "test") == [[0], None, [1, 2]]
    assert source.fingerprint() == before
    [stray] = source.remarks("train")
    assert "007_mask.png" in stray


@pytest.mark.parametrize(
    ("names", "masks", "expected"),
    [
        ("bad/0.png good/0.png", "mask/0.png", [[0], None]),
        ("abnormal/0.png normal/0.png", "masks/0_mask.png", [[0], None]),
        ("NG/a/0.png NG/b/0.png good/0.png", "mask/b/0.png mask/a/0.png", [[1], [0], None]),
        ("bad/0.png good/0.png", "bad/0_mask.png", [[0], None]),
        ("bad/0.png bad/1.png good/0.png", "gt/bad/1/0.png gt/bad/1/1.png", [None, [0, 1], None]),
    ],
)
def test_masks_are_found_in_their_usual_places(tmp_path, names, masks, expected):
    source = parts(write(tmp_path, names, masks))
    assert marked_rows(source, "train") == expected
    assert not source.remarks("train")


def test_images_with_masks_and_no_labels_are_not_taken_for_good(tmp_path):
    with pytest.raises(InvalidInput, match="there is a mask of"):
        parts(write(tmp_path, "images/0.png images/1.png", "masks/1.png"))


@pytest.mark.parametrize("inside", ["", "parts.csv"])
class TestSheets:
    def read(self, top, inside, text, options="", names="0.png 1.png 2.png", masks=""):
        (write(top, names, masks) / "parts.csv").write_text(text)
        return parts(top / inside, options)

    def test_with_no_labels_all_are_good(self, tmp_path, inside):
        source = self.read(tmp_path, inside, "file,lot\n0.png,a\n1.png,a\n2.png,b")
        assert verdicts(source) == "+++/"
        assert source.group_names("train") == ["a", "a", "b"]

    def test_folders_label_what_it_does_not(self, tmp_path, inside):
        source = self.read(tmp_path, inside, "file\nng/0.png\nok/0.png", names="ng/0.png ok/0.png")
        assert verdicts(source) == "-+/"

    def test_a_blank_or_missing_row_is_not_good(self, tmp_path, inside):
        source = self.read(tmp_path, inside, "file,label\n0.png,good\n1.png,")
        assert verdicts(source) == "+/"
        assert len(source.skipped("train")) == 2

    def test_a_column_that_may_be_labels_is_not_ignored(self, tmp_path, inside):
        text = "file,verdict\n0.png,ok\n1.png,ng\n2.png,ok"
        with pytest.raises(InvalidInput, match=r"'verdict' .* --label-column none"):
            self.read(tmp_path, inside, text)
        assert verdicts(self.read(tmp_path, inside, text, "&label_column=verdict")) == "+-+/"
        assert verdicts(self.read(tmp_path, inside, text, "&label_column=none")) == "+++/"

    def test_a_column_names_the_masks(self, tmp_path, inside):
        text = "file,label,mask_path\n0.png,ok,\n1.png,dent,m/a.png|m/b.png\n2.png,dent,gone.png"
        source = self.read(tmp_path, inside, text, masks="m/a.png m/b.png")
        assert marked_rows(source, "train") == [None, [0, 1], None]
        assert [each.reason for each in source.skipped("train")] == ["a mask with no file"]


def write_parquet(path, **columns):
    images = [{"bytes": photo(seed)} for seed in range(3)]
    pq.write_table(pa.table({"image": images, **columns}), path)
    return path


def test_parquet_with_no_labels_is_good_unless_a_column_says_otherwise(tmp_path):
    path = tmp_path / "train.parquet"
    assert verdicts(parts(write_parquet(path, lot=["a", "a", "b"]))) == "+++/"
    assert marked_rows(parts(path), "train") == [None] * 3
    with pytest.raises(InvalidInput, match=r"'broken' .* --label-column none"):
        parts(write_parquet(path, broken=[0, 1, 0])).is_good("train")
    assert verdicts(parts(path, "&label_column=none")) == "+++/"
    with pytest.raises(InvalidInput, match=r"a mask of 'train\.parquet row 1'"):
        parts(write_parquet(path, mask=[None, mask(0), None])).is_good("train")


def test_parquet_gives_its_masks(tmp_path):
    write_parquet(tmp_path / "train.parquet")
    masks = [None, {"bytes": mask(3)}, {"bytes": mask(5)}]
    write_parquet(tmp_path / "test.parquet", label=["good", "cut", "cut"], mask=masks)
    source = parts(tmp_path)
    assert verdicts(source) == "+++/+--"
    assert marked_rows(source, "test") == [None, [3], [5]]
    assert list(source.masks("test", np.array([2]))) == [mask(5)]
