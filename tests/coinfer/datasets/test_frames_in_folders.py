"""Each frame of a DICOM file or a TIFF stack in labelled data is an image of its own."""

import hashlib

import numpy as np
import pytest
from pydicom import uid

from coinfer.datasets import image_files
from coinfer.datasets.catalog import open_source
from coinfer.datasets.inspection import Inspection
from coinfer.datasets.sides import image_keys
from coinfer.datasets.source import digest_files, rehash
from coinfer.errors import BadImage
from coinfer.images.decoding import decode
from coinfer.learning.unseen import open_unseen
from coinfer.sdk.inputs import to_file
from tests.scans import dicom, parquet, saved, stack

VOLUME = np.random.default_rng(0).integers(0, 4000, (6, 8, 8), "u2")
PHOTO = saved((VOLUME[0] // 16).astype("u1"))


def folder(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return str(root)


def test_each_frame_is_an_image_with_its_files_label(tmp_path):
    files = {
        "a/loop.dcm": dicom(VOLUME[:3]),
        "a/one.dcm": dicom(VOLUME[3]),
        "b/2": dicom(VOLUME[4:]),
    }
    source = open_source(folder(tmp_path, files))
    alone = np.stack([decode(dicom(frame), 5) for frame in VOLUME])
    data = source.load("train", 5)
    assert data.targets.tolist() == [0, 0, 0, 0, 1, 1]
    assert (data.pixels == alone).all()
    names, contents = zip(*source.encoded("train", [0, 2, 3, 5]), strict=True)
    wanted = ["a/loop.dcm frame 1", "a/loop.dcm frame 3", "a/one.dcm", "b/2 frame 2"]
    assert list(names) == [f"{tmp_path}/{name}" for name in wanted]
    assert (np.stack([decode(each, 5) for each in contents]) == alone[[0, 2, 3, 5]]).all()
    inspection = Inspection(source)
    inspection.read(5)
    assert (inspection.counts("train"), list(inspection.depths)) == ({"a": 4, "b": 2}, ["16-bit"])
    assert not inspection.warnings()
    assert len(source.table.rows) == len(source.files()) == 3


def test_a_file_is_read_once_and_a_look_for_changes_reads_no_header(tmp_path, monkeypatch):
    reads = []
    for name in ("read_image_file", "header_at"):
        real = getattr(image_files, name)
        monkeypatch.setattr(image_files, name, lambda p, real=real: reads.append(p) or real(p))
    source = open_source(folder(tmp_path, {"a/loop.dcm": dicom(VOLUME)}))
    assert source.files()
    assert not reads
    assert len(list(source.encoded("train", range(6)))) == 6
    assert len(reads) == 2


@pytest.mark.parametrize(
    ("options", "groups"), [("", [0, 0, 1, 1, 1, 2]), ("?group_column=none", [0, 0, 1, 1, 2, 3])]
)
def test_a_files_frames_are_one_group_wherever_it_lies(tmp_path, options, groups):
    files = {
        "a/1.dcm": dicom(VOLUME[:2]),
        "a/2.dcm": dicom(VOLUME[2:4], PatientID="p"),
        "a/3.dcm": dicom(VOLUME[4], PatientID="p"),
        "a/4.png": PHOTO,
    }
    here, there = (open_source(folder(tmp_path / place, files) + options) for place in "xy")
    assert here.groups("train").tolist() == groups
    assert here.group_names("train") == there.group_names("train")


def test_a_case_is_the_sheets_group_or_the_study_or_the_file(tmp_path):
    files = {
        "1.dcm": dicom(VOLUME[:2], StudyInstanceUID="1.1"),
        "2.dcm": dicom(VOLUME[2], StudyInstanceUID="1.2", PatientID="p"),
        "3.dcm": dicom(VOLUME[3:5], PatientID="p"),
        "4.png": PHOTO,
        "labels.csv": b"file,label,group\n1.dcm,a,g\n2.dcm,a,\n3.dcm,b,\n4.png,b,\n",
    }
    source = open_source(folder(tmp_path, files))
    assert source.case_names("train") == ["g", "g", "1.2", *[f"{tmp_path}/3.dcm"] * 2, ""]


def test_only_data_with_frames_has_a_new_fingerprint(tmp_path):
    def first_frames(source):
        return rehash(digest_files(("a", path) for path in source.files()), "decoder 1")

    source = open_source(folder(tmp_path, {"a/1.dcm": dicom(VOLUME[0], NumberOfFrames=1)}))
    assert source.fingerprint() == first_frames(source)
    source = open_source(folder(tmp_path, {"a/2.dcm": dicom(VOLUME)}))
    assert source.fingerprint() != first_frames(source)
    assert first_frames(source) in source.earlier_fingerprints()
    loose = open_unseen(tmp_path / "a")
    assert len(loose.targets("train")) == 7
    assert loose.fingerprint() != digest_files(("", path) for path in loose.files())


def test_equal_frames_have_keys_of_their_own_and_the_first_has_its_files(tmp_path):
    files = {
        "a/1.dcm": dicom(VOLUME[[0, 1, 1]]),
        "a/2.dcm": dicom(VOLUME[[2, 1]]),
        "a/3.png": PHOTO,
    }
    source = open_source(folder(tmp_path, files))
    keys = image_keys(source, "train", range(6))
    assert len(set(keys)) == 6
    assert image_keys(source, "train", [2, 4]) == [keys[2], keys[4]]
    digests = [hashlib.sha256(data).hexdigest()[:16] for data in files.values()]
    assert [keys[0], keys[3], keys[5]] == digests


def test_frames_that_cannot_be_had_are_skipped_with_the_reason(tmp_path):
    files = {
        "a/changed.dcm": dicom(VOLUME[:2]),
        "a/long.dcm": dicom(VOLUME, NumberOfFrames=2001),
        "a/short.dcm": dicom(VOLUME[:2], compress=uid.RLELossless, NumberOfFrames=4),
        "b/photo.png": PHOTO,
    }
    source = open_source(folder(tmp_path, files))
    assert len(source.targets("train")) == 8
    folder(tmp_path, {"a/changed.dcm": dicom(VOLUME[0])})
    reasons = [*["has changed"] * 2, "over the limit of 2,000", "", "", *["frame 3 of 4"] * 2, ""]
    images = zip(source.decoded("train", 8), source.encoded("train", range(8)), strict=True)
    for reason, (image, (_, content)) in zip(reasons, images, strict=True):
        assert (image.pixels is None, reason in image.problem) == (bool(reason), True)
        if reason:
            with pytest.raises(BadImage, match=reason):
                to_file(content)


def test_a_stack_beside_dicom_frames_changes_the_fingerprint_and_a_lone_page_does_not(tmp_path):
    def before(source):
        return rehash(source.earlier_fingerprints()[-1], "all frames")

    files = {"a/1.dcm": dicom(VOLUME), "a/2.tif": stack([VOLUME[0], VOLUME[0, ::2, ::2]])}
    source = open_source(folder(tmp_path, files))
    assert (len(source.targets("train")), source.fingerprint()) == (7, before(source))
    source = open_source(folder(tmp_path, {"a/3.tif": stack(VOLUME[:2])}))
    assert len(source.targets("train")) == 9
    assert source.fingerprint() not in (before(source), *source.earlier_fingerprints())


@pytest.mark.parametrize("options", ["", "?group_column=none", "?kind=multi-label"])
def test_files_count_in_parquet_as_they_do_in_a_folder(tmp_path, options):
    files = {
        "a/1.tif": stack(VOLUME[:3]),
        "a/2.dcm": dicom(VOLUME[3:5], PatientID="p", StudyInstanceUID="1.2"),
        "a/3.png": PHOTO,
        "b/4.dcm": dicom(VOLUME[5], PatientID="p"),
        "b/5.dcm": dicom(VOLUME, NumberOfFrames=2001),
        "b/6.tif": stack(VOLUME[4:]),
    }
    loose = open_source(folder(tmp_path / "loose", files) + options)
    # The two stacks are in rows of the same number, in files of the same name.
    for name, part in ("x", slice(5)), ("y", slice(5, 6)):
        labels = [path[0] for path in files][part]
        parquet(tmp_path / "packed" / name / "train.parquet", [*files.values()][part], label=labels)
    packed = open_source(f"{tmp_path}/packed{options}")
    one, other = loose.load("train", 8), packed.load("train", 8)
    assert one.indices.tolist() == other.indices.tolist() == [0, 1, 2, 3, 4, 5, 6, 8, 9]
    assert (one.pixels == other.pixels).all()
    assert one.targets.tolist() == other.targets.tolist() == [0] * 6 + [1] * 3
    assert loose.group_names("train") == packed.group_names("train")
    assert loose.groups("train")[:5].tolist() == [0, 0, 0, 1, 1]
    assert image_keys(loose, "train", range(10)) == image_keys(packed, "train", range(10))
    cases = packed.case_names("train")
    assert [cases.index(case) for case in cases] == [0, 0, 0, 3, 3, 5, 5, 5, 8, 8]
    names = [name for name, _ in packed.encoded("train", [2, 5])]
    assert names == ["train.parquet row 0 frame 3", "train.parquet row 2"]


def test_only_parquet_with_frames_or_patients_has_a_new_fingerprint(tmp_path):
    def changed(data):
        source = open_source(str(parquet(tmp_path / "train.parquet", [data], label=["a"])))
        before = rehash(digest_files([("", tmp_path / "train.parquet")]), "decoder 1")
        assert before in (source.fingerprint(), *source.earlier_fingerprints())
        return source.fingerprint() != before

    assert not any(map(changed, [dicom(VOLUME[0]), stack(VOLUME[:1])]))
    assert all(map(changed, [dicom(VOLUME), stack(VOLUME), dicom(VOLUME[0], PatientID="p")]))
