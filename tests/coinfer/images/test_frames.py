import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pydicom import Dataset, uid

from coinfer.datasets.frames import header_at
from coinfer.errors import BadImage, TooLarge
from coinfer.images import isolated
from coinfer.images.decoding import (
    MOST_FRAMES,
    decode,
    depth_of,
    frame_count,
    frames,
    open_image,
    to_pixels,
)
from tests.scans import dicom, saved

RANDOM = np.random.default_rng(0)
VOLUME = (RANDOM.random((4, 8, 8)) * [[[9]], [[4000]], [[300]], [[60000]]]).astype("u2")
FILM = RANDOM.integers(0, 256, (3, 8, 8, 3), "u1")


def shown(data, indices=None):
    return np.stack([to_pixels(frame, 8) for frame in frames(open_image(data), indices)])


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


@pytest.mark.parametrize("compress", [None, uid.RLELossless])
@pytest.mark.parametrize(("values", "kind"), [(VOLUME, "MONOCHROME1"), (FILM, "RGB")])
def test_each_frame_looks_as_it_would_in_a_file_of_its_own(values, kind, compress):
    data = dicom(values, kind, compress=compress)
    alone = np.stack([decode(dicom(frame, kind), 8) for frame in values])
    assert frame_count(image := open_image(data)) == len(values)
    assert (shown(data) == alone).all()
    assert (shown(data, [2, 0]) == alone[[2, 0]]).all()
    assert (decode(data, 8) == alone[0]).all()
    assert {depth_of(frame) for frame in frames(image)} == {f"{8 * values.itemsize}-bit"}


def test_each_frame_has_its_own_rescale_and_window_and_inherits_none():
    shared = {"WindowCenter": 150, "WindowWidth": 300}
    window = {"WindowCenter": 50, "WindowWidth": 90}
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -100}
    data = dicom(
        VOLUME[[2, 2, 2]],
        SharedFunctionalGroupsSequence=[item(FrameVOILUTSequence=[item(**shared)])],
        PerFrameFunctionalGroupsSequence=[
            item(PixelValueTransformationSequence=[item(**rescale)]),
            item(FrameVOILUTSequence=[item(**window)]),
            item(),
        ],
    )
    alone = [decode(dicom(VOLUME[2], **tags), 8) for tags in (shared | rescale, window, shared)]
    assert (shown(data) == alone).all()


def test_any_other_image_is_its_one_frame():
    for data in (saved(FILM[0]), saved(VOLUME[1], "TIFF"), dicom(VOLUME[0])):
        assert frame_count(image := open_image(data)) == 1
        assert [frame is image for frame in frames(image)] == [True]


def test_too_many_frames_are_refused_by_the_header():
    assert frame_count(open_image(dicom(VOLUME, NumberOfFrames=MOST_FRAMES))) == MOST_FRAMES
    image = open_image(dicom(VOLUME, NumberOfFrames=MOST_FRAMES + 1))
    for read in (frame_count, lambda image: next(frames(image))):
        with pytest.raises(TooLarge, match="2,001 frames is over the limit of 2,000"):
            read(image)


@pytest.mark.parametrize("compress", [None, uid.RLELossless])
def test_a_file_with_fewer_frames_than_it_claims_is_damaged(compress):
    with pytest.raises(BadImage, match=r"frame \d of 5: the DICOM file is damaged"):
        shown(dicom(VOLUME, compress=compress, NumberOfFrames=5))


def test_a_file_is_sent_once_and_a_dropped_iterator_frees_its_worker():
    class Counted(io.BytesIO):
        reads = 0

        def read(self, *size):
            self.reads += 1
            return super().read(*size)

    expected = shown(data := dicom(VOLUME))
    image = isolated.IsolatedImage(file := Counted(data), "DICOM")
    file.reads, workers = 0, set(isolated._idle)
    pictures = frames(image)
    for index in range(3):
        with ThreadPoolExecutor(1) as thread:
            assert (to_pixels(thread.submit(next, pictures).result(), 8) == expected[index]).all()
    del pictures
    assert file.reads == 1
    assert set(isolated._idle) == workers
    assert (shown(dicom(FILM, "RGB")) == FILM).all()


def test_two_files_are_read_in_turns_and_one_outlives_the_others_decoder():
    first, second = frames(open_image(dicom(VOLUME))), frames(open_image(dicom(FILM, "RGB")))
    worker = isolated._idle[-1]
    next(first), next(second)
    worker.process.kill()
    with pytest.raises(BadImage, match=r"frame 2 of 4: .* decoder failed"):
        next(first)
    assert (np.stack([to_pixels(frame, 8) for frame in second]) == FILM[1:]).all()


def test_a_study_is_named_by_dicom_files_alone(tmp_path):
    files = {
        "named": dicom(VOLUME, PatientID="p", StudyInstanceUID="1.2.3"),
        "blank": dicom(VOLUME, PatientID="p"),
        "cut": dicom(VOLUME, StudyInstanceUID="1.2.3")[:140],
        "photo": saved(FILM[0]),
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    studies = [header_at(tmp_path / name).study for name in (*files, "gone", ".")]
    assert studies == ["1.2.3", *[""] * 5]


@pytest.mark.parametrize("padding", [2**15 - 500, 2**15, 2**20])
def test_a_long_header_is_read_to_its_end(padding):
    data = dicom(VOLUME, RecordKey=bytes(padding), PatientID="p", StudyInstanceUID="1.2")
    image = open_image(data)
    assert (frame_count(image), image.patient, image.study) == (4, "p", "1.2")
