import os
import unicodedata

import numpy as np
import pytest
from PIL import Image

from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from tests.colours import png


def make(folder, *names):
    """Each file is an image whose shade tells its name, however that is composed."""
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            png((sum(os.fsencode(unicodedata.normalize("NFC", path.stem))) % 256,) * 3)
        )
    return folder


def classes(folder):
    source = open_source(str(folder))
    return [
        " ".join(source.labels[t] for t in source.targets(split)) for split in ("train", "test")
    ]


@pytest.mark.parametrize(
    ("files", "train", "test"),
    [
        ("cat/1.png cat/2024/june/2.JPG dog/3", "cat cat dog", ""),
        ("cat/1.txt cat/2024/2.png", "cat cat", ""),
        ("train/Cat/1.png train/dog/2.png test/cat/3.png", "Cat dog", "Cat"),
        ("Cat/1.png cat/2.png", "Cat Cat", ""),
        ("Train/cat/1.png VAL/dog/2.png", "cat", "dog"),
        ("training/a/1.png testing/b/2.png val/c/3.png extra/4.png", "a", "b"),
        ("train/cat/1.png test/2.png valid/cat/3.png", "cat", "cat"),
        ("train/cat/1.png test/2.png", "cat", ""),
        ("cat/1.png dog/2.png test/cat/3.png", "cat dog", "cat"),
        ("test/cat/1.png", "", "cat"),
        ("training_set/cat/1.png training_set/dog/2.png test_set/cat/3.png", "cat dog", "cat"),
        ("x/seg_train/seg_train/a/1.png x/seg_test/seg_test/a/2.png x/seg_pred/3.png", "a", "a"),
        ("train/train/cat/1.png test/test/cat/2.png", "cat", "cat"),
        ("train/images/cat/1.png val/images/dog/2.png", "cat", "dog"),
        ("steam-train/1.png blood-test/2.png", "blood-test steam-train", ""),
        ("train/cat/1.png val/images/2.png", "cat", ""),
        ("mask/1.png no_mask/2.png", "mask no_mask", ""),
        ("a/images/1.png a/masks/1.png b/images/2.png", "a b", ""),
        ("good/1.png NG/a/1.png mask/a/1.png", "NG good", ""),
        ("a/1.png b/2.png ground_truth/2.png", "a b", ""),
        ("mask/1.png helmet/2.png", "helmet mask", ""),
        ("a/1.png a/1_mask.png a/1_mask_2.png b/2_mask.png", "a b", ""),
        ("cat/1.png no_label/2.png Unlabeled/3.png unknown/4.png", "cat unknown", ""),
        ("label/1.png no_label/2.png", "label no_label", ""),
        ("cat/train/1.png cat/test/2.png dog/train/3.png dog/test/4.png", "cat dog", "cat dog"),
        ("nut/train/good/1.png nut/test/cut/2.png nut/ground_truth/cut/2_mask.png", "good", "cut"),
        ("bus/1.png train/2.png train/steam/3.png", "bus train train", ""),
        ("invalid/may/1.png valid/may/2.png", "invalid valid", ""),
        ("pets/train/cat/1.png pets/test/cat/2.png __MACOSX/pets/._1.png", "cat", "cat"),
    ],
)
def test_splits_are_told_from_classes(tmp_path, files, train, test):
    assert classes(make(tmp_path, *files.split())) == [train, test]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ("", "no images in class folders"),
        ("1.png 2.png", "no images in class folders"),
        ("train/cat.1.png train/dog.1.png", "a split but no class"),
        ("train/cat.1.png test/1.png", "a split but no class"),
        ("pets/cat/1.png pets/dog/2.png", "pets' holds only folders"),
        ("bus/1.png train/steam/2.png", "train' holds only folders"),
        ("images/1.png", "'images' would be the classes"),
        ("train_images/1.png test1/2.png", "'test1', 'train_images' would be"),
        ("images/1.png masks/1.png", "'images' would be"),
        ("a/train/good/1.png a/test/cut/2.png b/train/good/3.png", "as MVTec's does; give one"),
        ("caf\udce9/1.png dog/2.png", "not UTF-8; rename it"),
        ("\u3000/1.png dog/2.png", "blank"),
    ],
)
def test_an_unclear_folder_is_refused_with_its_cause(tmp_path, files, cause):
    with pytest.raises(InvalidInput, match=cause):
        open_source(str(make(tmp_path, *filter(None, files.split(" ")))))


@pytest.mark.parametrize(
    ("files", "doubt"),
    [
        ("train/cat/1.png val/images/2.png", "val' has no labels"),
        ("cat/1.png dog/2.png test1/3.png images/4.png", "'images' may be no class"),
        ("a/images/1.png a/masks/1.png b/2.png", "masks/1.png': a mask"),
    ],
)
def test_a_doubtful_folder_is_warned_of(tmp_path, files, doubt):
    assert doubt in " ".join(open_source(str(make(tmp_path, *files.split()))).remarks("train"))


def test_a_folder_from_macos_or_windows_equals_the_clean_one(tmp_path, caplog):
    names = ["été/é 1.png", "été/f.png", "feu rouge/2.png"]
    clean = open_source(str(make(tmp_path / "clean", *names)))
    messy = make(tmp_path / "messy", *(unicodedata.normalize("NFD", name) for name in names))
    make(messy, "__MACOSX/x/._2.png", "$RECYCLE.BIN/3.png", "feu rouge/._2.png", "cover.png")
    for name in [".DS_Store", "Thumbs.db", "Icon\r", "2.AAE", "2.png:Zone.Identifier", "2.xmp"]:
        (messy / "feu rouge" / name).write_text("no image")
    (messy / "empty").mkdir()
    (messy / "feu rouge/up").symlink_to("..")
    (messy / "feu rouge/self").symlink_to("self")
    (messy / "feu rouge/gone.png").symlink_to("nowhere")
    os.mkfifo(messy / "feu rouge/pipe.png")
    source = open_source(str(messy))
    assert (source.labels, source.fingerprint()) == (clean.labels, clean.fingerprint())
    assert (source.load("train", 4).pixels == clean.load("train", 4).pixels).all()
    for remark in [
        "2.xmp': not an image",
        "cover.png': in no class",
        "gone.png",
        "empty'",
    ]:
        assert remark in caplog.text


@pytest.mark.parametrize("twin_is_mask", [True, False])
def test_a_png_beside_its_photo_is_skipped_if_it_is_a_mask(tmp_path, twin_is_mask):
    random = np.random.default_rng(0)
    for label in ("crack", "free"):
        (tmp_path / label).mkdir()
        photo, other = random.integers(0, 256, (2, 16, 16), np.uint8)
        mask = 255 * (other > (230 if label == "crack" else 255)).astype(np.uint8)
        Image.fromarray(photo).save(tmp_path / label / "x.jpg")
        Image.fromarray(mask if twin_is_mask else other).save(tmp_path / label / "x.png")
    names = [path.name for path in open_source(str(tmp_path)).files()]
    assert names == (["x.jpg"] if twin_is_mask else ["x.jpg", "x.png"]) * 2


def test_photos_are_no_masks_whatever_their_names(tmp_path):
    random = np.random.default_rng(0)
    names = ["good/b1.jpg", "good/b1_label.jpg", "label/b1.jpg", "mask/b1.jpg", "GT/b1.png"]
    for name in [*names, "crack_masks/b1.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        pixels = random.integers(0, 256, (16, 16, 3), np.uint8) * (name in names)
        Image.fromarray(pixels).save(tmp_path / name)
    assert classes(tmp_path) == ["GT good good label mask", ""]


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("a/x_image.png b/y_image.png", "a/x_mask.png b/y_mask.png"),
        ("a/x.png b/y.png", "a/x_gt_mask.png b/y_masks.png"),
        ("a/img_1.png b/y.jpg b/mask_1.jpg b/1.jpg", "a/mask_1.png b/gt-y.png"),
        ("a/x.png b/y.png", "masks/x.png masks_old/x.png"),
        ("good/x.png length/y.png", "gt/y.png"),
        ("good/0.png scratch/0.png mask/0.png", ""),
        ("mask_worn_badly/0.png with_mask/0.png without_mask/0.png", ""),
        ("good/0.png bad/1.png", "mask/1.soft.png"),
    ],
)
def test_photos_are_trained_on_and_their_masks_are_not(tmp_path, photos, masks):
    random = np.random.default_rng(0)
    for name in [*photos.split(), *masks.split()]:
        pixels = random.integers(0, 256, (16, 16, 3), np.uint8)
        if name in masks.split():
            pixels = pixels[..., 0] if ".soft" in name else np.pad(pixels[:8, :8, 0] | 255, 4)
        (path := tmp_path / name.replace(".soft", "")).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path)
    assert set(open_source(str(tmp_path)).files()) == {tmp_path / name for name in photos.split()}


@pytest.mark.parametrize("names", ["mask_defect scratch", "gas_mask mask", "mask_off mask_on"])
def test_drawings_are_no_masks_for_a_word_in_their_class(tmp_path, names):
    for name in names.split():
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name[::-1]}.png").write_bytes(png("white"))
    assert classes(tmp_path) == [names, ""]


def test_links_are_followed_but_not_in_circles(tmp_path):
    make(tmp_path, "store/a/1.png", "store/b/2.png", "data/dog/3.png")
    (tmp_path / "data/cat").symlink_to("../store/a")
    (tmp_path / "store/a/b").symlink_to("../b")
    (tmp_path / "store/b/a").symlink_to("../a")
    assert classes(tmp_path / "data") == ["cat cat dog", ""]


def test_damaged_images_are_skipped_by_name_and_counted(tmp_path, caplog):
    make(tmp_path, "cat/1.png", "cat/2.png", "dog/3.png", "dog/4.png")
    (tmp_path / "cat/2.png").write_bytes(png("red")[:60])
    source = open_source(str(tmp_path))
    (tmp_path / "dog/3.png").unlink()
    data = source.load("train", 4)
    assert (data.indices.tolist(), data.targets.tolist()) == ([0, 3], [0, 1])
    for text in [
        "2.png': the image is damaged",
        "3.png': the file is empty or gone",
        "2 of 4 images",
    ]:
        assert text in caplog.text


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read any file")
def test_closed_files_and_folders_are_skipped_by_name(tmp_path, caplog):
    make(tmp_path, "cat/1.png", "cat/2.png", "cat/closed/3.png", "dog/4.png")
    for name in ["cat/2.png", "cat/closed"]:
        (tmp_path / name).chmod(0)
    assert open_source(str(tmp_path)).load("train", 4).counts.tolist() == [1, 1]
    assert caplog.text.count("cannot be read") == 2
    (tmp_path / "cat/closed").chmod(0o700)


def test_the_fingerprint_follows_content_and_labels_alone(tmp_path):
    def fingerprint():
        return open_source(str(tmp_path)).fingerprint()

    make(tmp_path, "cat/1.png", "dog/2.png")
    first = fingerprint()
    (tmp_path / "cat/1.png").rename(tmp_path / "cat/one.png")
    assert fingerprint() == first
    (tmp_path / "dog").rename(tmp_path / "fox")
    assert first != (second := fingerprint())
    (tmp_path / "fox/2.png").write_bytes(png("red"))
    assert fingerprint() != second


@pytest.mark.parametrize(
    ("photos", "masks"),
    [
        ("good/1.png solder_mask/1.png scratch/1.png", ""),
        ("AB/1.png GT/1.png", ""),
        ("good/1.png bad/2.png", "labels/2.png unlabeled/3.png"),
        ("crack/1.png dent/2.png", "crack/left_mask/1.png crack/right_mask/1.png"),
        ("good/1.png bad/2.png", "mask_images/2_gt.png mask_bad/mask_2.png"),
    ],
)
def test_grey_photos_are_told_from_their_masks(tmp_path, photos, masks):
    random = np.random.default_rng(0)
    for name in [*photos.split(), *masks.split()]:
        pixels = random.integers(0, 256, (16, 16), np.uint8)
        (tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        mask = np.pad(pixels[:8, :8] | 255, 4)
        Image.fromarray(mask if name in masks.split() else pixels).save(tmp_path / name)
    assert set(open_source(str(tmp_path)).files()) == {tmp_path / name for name in photos.split()}
