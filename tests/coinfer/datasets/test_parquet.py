import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from coinfer.datasets.catalog import open_source
from coinfer.errors import InvalidInput
from tests.colours import colour_folder, png


def write(path, labels, names=None, columns=("image", "label")):
    images = [{"bytes": png((row % 256,) * 3, 2), "path": None} for row in range(len(labels))]
    features = {"info": {"features": {"label": {"names": names}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    path.parent.mkdir(exist_ok=True)
    table = pyarrow.table(dict(zip(columns, [images, labels], strict=True)), metadata=metadata)
    pyarrow.parquet.write_table(table, path)


def test_rows_keep_their_images_across_files_and_batches(tmp_path):
    write(tmp_path / "train-0.parquet", [0, 1] * 150, ["cat", "dog"])
    write(tmp_path / "train-1.parquet", ["fox", "Dog"])
    data = open_source(str(tmp_path)).load("train", 2, np.array([301, 0, 257, 300]))
    assert [data.labels[target] for target in data.targets] == ["cat", "dog", "fox", "dog"]
    assert data.pixels[:, 0, 0, 0].tolist() == [0, 1, 0, 1]


def test_validation_stands_in_for_a_test_split_whose_labels_are_withheld(tmp_path):
    for name, labels in [("train", [0, 1]), ("test", [-1] * 3), ("validation", [1])]:
        write(tmp_path / "test_run" / f"{name}-0.parquet", labels, ["cat", "dog"])
    source = open_source(str(tmp_path))
    assert [source.load(s, 2).targets.tolist() for s in ("train", "test")] == [[0, 1], [1]]


@pytest.mark.parametrize("name", ["dev", "eval"])
def test_development_files_are_not_trained_on(tmp_path, name):
    write(tmp_path / "train.parquet", ["cat"])
    write(tmp_path / f"{name}-00000.parquet", ["cat", "dog"])
    assert [len(open_source(str(tmp_path)).targets(split)) for split in ("train", "test")] == [1, 2]


def test_a_stray_file_of_the_other_kind_decides_nothing(tmp_path):
    write(colour_folder(tmp_path / "a", ["red"], 1) / "notes.parquet", [7], columns=("x", "label"))
    write(colour_folder(tmp_path / "b", ["red"], 1) / "train.parquet", ["cat"])
    assert [open_source(str(tmp_path / name)).labels for name in "ab"] == [("red",), ("cat",)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": [0], "columns": ("image", "kind")}, "'kind' with --label-column"),
        ({"labels": ["cat", None]}, "without a valid 'label'"),
        ({"labels": [2], "names": ["cat"]}, "without a valid 'label'"),
        ({"labels": [1.0, 0.37]}, "row 1 has 0.37, which is no class"),
        (None, "not a readable Parquet file"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(tmp_path, options, cause):
    (tmp_path / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    if options:
        write(tmp_path / "train.parquet", **options)
    with pytest.raises(InvalidInput, match=cause):
        open_source(str(tmp_path)).load("train", 2)


def test_cifar10_has_its_published_shape(shared_data):
    source = open_source(str(shared_data / "cifar10"))
    assert (source.labels[0], source.labels[-1]) == ("airplane", "truck")
    assert np.bincount(source.targets("train")).tolist() == [5000] * 10
    assert np.bincount(source.targets("test")).tolist() == [1000] * 10


def test_a_table_of_file_names_beside_class_folders_is_not_the_data(tmp_path):
    colour_folder(tmp_path, ["red"], 2)
    table = pyarrow.table({"image": ["red/0.png"], "label": ["other"]})
    pyarrow.parquet.write_table(table, tmp_path / "metadata.parquet")
    assert open_source(str(tmp_path)).labels == ("red",)


def write_columns(path, **columns):
    images = [{"bytes": png("red", 2)}] * len(columns["label"])
    pyarrow.parquet.write_table(pyarrow.table({"image": images, **columns}), path)


def test_columns_give_the_site_and_the_group(tmp_path):
    sites, patients = ["north", "south", None, "north"], ["p1", None, "P1 ", None]
    write_columns(tmp_path / "train.parquet", label=["a"] * 4, site=sites, patient=patients)
    write_columns(tmp_path / "test.parquet", label=["a"] * 2, patient=["p2", "p1"])
    source = open_source(str(tmp_path))
    assert (source.sites("train"), source.sites("test")) == (["north", "south", "", "north"], None)
    assert [source.groups(split).tolist() for split in ("train", "test")] == [[0, 1, 0, 2], [3, 0]]


def test_rows_with_several_labels_are_refused_or_skipped_with_their_images(tmp_path):
    write(tmp_path / "train.parquet", [["a"], ["a", "b"], [], ["b"]], columns=("image", "labels"))
    with pytest.raises(InvalidInput, match="row 1 has several labels"):
        open_source(str(tmp_path)).load("train", 2)
    data = open_source(f"{tmp_path}?several_labels=skip").load("train", 2)
    assert (data.pixels[:, 0, 0, 0].tolist(), data.targets.tolist()) == ([0, 3], [0, 1])


def test_minus_one_is_no_class_and_a_kept_fingerprint_is_the_true_one(tmp_path):
    write(tmp_path / "data/train.parquet", [0, -1, 1])
    source = open_source(str(tmp_path / "data"))
    assert source.labels == ("0", "1")
    for _ in ("worked out", "kept"):
        assert open_source(source.spec, tmp_path).fingerprint() == source.fingerprint()


def test_a_column_of_splits_keeps_its_test_rows_out_of_training(tmp_path):
    splits = ["train", "Test", None, "test"]
    write_columns(tmp_path / "train-0.parquet", label=[*"abca"], split=splits, set=[*"wxyz"])
    source, whole = open_source(str(tmp_path)), open_source(f"{tmp_path}?split_column=none")
    assert [source.load(s, 2).targets.tolist() for s in ("train", "test")] == [[0, 2], [1, 0]]
    assert (source.earlier_fingerprints(), len(whole.targets("train"))) == ((), 4)
    write_columns(tmp_path / "test-0.parquet", label=["a"], split=["train"])
    with pytest.raises(InvalidInput, match="named as a test file, but row 0"):
        open_source(str(tmp_path)).targets("train")


@pytest.mark.parametrize(
    ("shards", "expected"),
    [
        ([[-1, 1, 1], [0, 1, -1]], "1 1 0 1"),
        ([[-2, -1, 0], [-1, 0, 1]], "-2 -1 0 -1 0 1"),
        ([[-1, -1], [1]], "-1 -1 1"),
        ([["rust", "scab"], ["rust scab"]], "rust scab"),
        ([["['cat']"], ["dog;"]], "cat dog"),
        ([[0.0, 1.0], [1]], "0 1 1"),
    ],
)
def test_a_label_means_the_same_in_every_file(tmp_path, shards, expected):
    for number, labels in enumerate(shards):
        write(tmp_path / f"train-{number}.parquet", labels)
    source = open_source(f"{tmp_path}?several_labels=skip")
    assert [source.labels[target] for target in source.targets("train")] == expected.split()
    assert set(source.labels) == set(expected.split())


def test_a_column_of_splits_that_only_tells_where_rows_came_from(tmp_path):
    write_columns(tmp_path / "train.parquet", label=["a"], split=["test"])
    with pytest.raises(InvalidInput, match=r"no row for training.*--split-column none"):
        open_source(str(tmp_path)).targets("train")
    write_columns(tmp_path / "train.parquet", label=["a;", None], split=["train", "test"])
    for name in ("val", "test"):
        write_columns(tmp_path / f"{name}.parquet", label=["a"], split=["test"])
    source = open_source(str(tmp_path))
    assert [len(source.targets(split)) for split in ("train", "test")] == [1, 1]
    assert source.table.is_reworded


def test_a_kept_fingerprint_follows_a_test_file_that_changes_what_a_label_means(tmp_path):
    write(tmp_path / "data/train.parquet", [-1, 1])
    before = open_source(str(tmp_path / "data"), tmp_path).fingerprint()
    write(tmp_path / "data/test.parquet", [0, 1])
    assert open_source(str(tmp_path / "data"), tmp_path).fingerprint() != before
