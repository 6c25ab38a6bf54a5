import io

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydicom import Dataset, pixels, uid
from pydicom.encaps import encapsulate

from coinfer.datasets.catalog import open_source
from coinfer.errors import BadImage, TooLarge
from coinfer.images import isolated as reader
from coinfer.images.decoding import decode, open_image, upright_rgb
from coinfer.sdk.inputs import to_file
from tests.scans import PATIENT, assert_decodes_or_is_refused, dicom

RAMP = np.arange(256).reshape(16, 16)
GREY, DEEP = RAMP.astype("u1"), (RAMP * 16).astype("u2")
COLOURS = np.stack([GREY, GREY.T, 255 - GREY], -1)
FULL_WINDOW = {"WindowCenter": 2040.5, "WindowWidth": 4081}


def seen(data):
    return np.asarray(upright_rgb(open_image(data))).astype(int)


def item(**tags):
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return [dataset]


def palette():
    tags = {}
    for name, table in zip(("Red", "Green", "Blue"), (RAMP, 255 - RAMP, 0 * RAMP), strict=True):
        tags[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{name}PaletteColorLookupTableData"] = (table * 257).astype("<u2").tobytes()
    return dicom(GREY, "PALETTE COLOR", **tags)


def without_preamble():
    file = pydicom.dcmread(io.BytesIO(dicom(GREY)))
    del file.file_meta
    file.preamble = None
    pydicom.dcmwrite(buffer := io.BytesIO(), file, implicit_vr=True, little_endian=True)
    return buffer.getvalue()


CT = {"RescaleSlope": 2, "RescaleIntercept": -1024}
SOFT_TISSUE = {"WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
IN_WINDOW = ((DEEP * 2.0 - 1024 - 39.5) / 399 + 0.5).clip(0, 1) * 255
ENHANCED = item(
    PixelValueTransformationSequence=item(**CT), FrameVOILUTSequence=item(**SOFT_TISSUE)
)
SQUARES = item(LUTDescriptor=[256, 0, 16], LUTData=(RAMP**2).astype("<u2").tobytes())
CASES = {
    "8 bits": (dicom(GREY // 2), RAMP // 2),
    "no window": (dicom(DEEP, bits=12), RAMP),
    "signed": (dicom((RAMP * 8 - 1000).astype("i2")), RAMP),
    "rescale and the first window": (dicom(DEEP, **CT, **SOFT_TISSUE), IN_WINDOW),
    "enhanced": (dicom(DEEP, SharedFunctionalGroupsSequence=ENHANCED), IN_WINDOW),
    "blank tags": (dicom(DEEP, RescaleSlope=None, WindowCenter=None, WindowWidth=None), RAMP),
    "table": (dicom(GREY, VOILUTSequence=SQUARES), RAMP**2 / 257),
    "MONOCHROME1": (dicom(DEEP, "MONOCHROME1", 12, **FULL_WINDOW), 255 - RAMP),
    "RLE": (dicom(DEEP, compress=uid.RLELossless), RAMP),
    "frames": (dicom(np.stack([GREY, 0 * GREY])), RAMP),
    "no preamble": (without_preamble(), RAMP),
    "RGB": (dicom(COLOURS, "RGB"), COLOURS),
    "YBR": (dicom(pixels.convert_color_space(COLOURS, "RGB", "YBR_FULL"), "YBR_FULL"), COLOURS),
    "palette": (palette(), np.stack([RAMP, 255 - RAMP, 0 * RAMP], -1)),
}


def table(entries, first=0, bits=16, dtype="<u2"):
    return item(LUTDescriptor=[len(entries), first, bits], LUTData=entries.astype(dtype).tobytes())


def rewritten(data, implicit=False, **tags):
    file = pydicom.dcmread(io.BytesIO(data))
    if implicit:
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    for keyword, value in tags.items():
        delattr(file, keyword) if value is None else setattr(file, keyword, value)
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def padded(values):
    values = values.copy()
    values[0, :4] = [-2000, -1990, -1985, -1980]
    file = pydicom.dcmread(io.BytesIO(dicom(values)))
    file.add_new("PixelPaddingValue", "SS", -2000)
    file.add_new("PixelPaddingRangeLimit", "SS", -1980)
    file.save_as(buffer := io.BytesIO())
    return buffer.getvalue()


TWELVE, SIGNED = np.arange(4096), (RAMP * 8 - 1024).astype("i2")
FLOATS = {"PixelData": None, "BitsStored": None, "HighBit": None, "PixelRepresentation": None}
FLOATS |= {"FloatPixelData": (RAMP / 255).astype("<f4").tobytes(), "BitsAllocated": 32}
CASES |= {
    "8-bit table": (dicom(DEEP, VOILUTSequence=table(TWELVE // 16, bits=8)), RAMP),
    "8-bit table, packed": (dicom(DEEP, VOILUTSequence=table(TWELVE // 16, 0, 8, "u1")), RAMP),
    "past the table's ends": (
        dicom(DEEP, VOILUTSequence=table(np.arange(256) * 257, first=1000)),
        (DEEP.astype(int) - 1000).clip(0, 255),
    ),
    "signed table, implicit VR": (
        rewritten(dicom(SIGNED, VOILUTSequence=table(np.arange(2048) * 32, -1024)), True),
        RAMP,
    ),
    "12 bits declared as 16": (dicom(DEEP, VOILUTSequence=table(TWELVE)), RAMP),
    "12-bit modality table": (dicom(DEEP, ModalityLUTSequence=table(TWELVE, bits=12)), RAMP),
    "empty items": (dicom(DEEP, VOILUTSequence=item(), ModalityLUTSequence=item()), RAMP),
    "floats in a window of 1": (
        rewritten(dicom(GREY), WindowCenter=0.5, WindowWidth=1, **FLOATS),
        RAMP,
    ),
    "a padding range": (padded(RAMP.astype("i2")), ((RAMP - 4) * 255 / 251).clip(0)),
    "only DICM": (dicom(GREY)[128:], RAMP),
    "meta tags and no preamble": (dicom(GREY)[132:], RAMP),
}


@pytest.mark.parametrize("case", CASES)
def test_a_file_is_seen_as_a_viewer_shows_it(case):
    data, expected = CASES[case]
    assert np.abs(seen(data) - np.atleast_3d(expected)).max() <= 1


def test_public_files_are_seen_as_pydicom_gives_them(shared_data):
    folder = shared_data / "images/dicom"
    images = {path.stem: seen(path.read_bytes()) for path in folder.glob("*.dcm")}
    assert len(images) == 16
    for name, image in images.items():
        file = pydicom.dcmread(folder / f"{name}.dcm")
        values = pixels.pixel_array(file, index=0)
        if file.PhotometricInterpretation == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, file)
        elif values.ndim == 2:
            values = pixels.apply_voi_lut(pixels.apply_modality_lut(values, file), file)
        expected = np.broadcast_to(np.atleast_3d(values), image.shape)
        assert np.corrcoef(image.ravel(), expected.ravel())[0, 1] > 0.999, name
        assert image.max() > 200, name
        if name.startswith("emri_small"):
            assert (image == images["emri_small"]).all(), name
    assert (images["color-pl"] == images["color-px"]).all()


def test_the_patient_is_the_group_and_no_tag_reaches_the_log(tmp_path, caplog, capfd):
    files = {
        "a/IM0001": dicom(GREY, PatientID="id-77"),
        "a/IM0002.dcm": dicom(np.stack([GREY.T, GREY]), PatientID="id-78"),
        "b/1.2.840.3": dicom(DEEP, PatientID="id-77"),
        "b/cut.dcm": dicom(DEEP)[:-100],
        "b/DICOMDIR": dicom(GREY),
    }
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    source = open_source(str(tmp_path))
    assert source.groups("train").tolist() == [0, 1, 1, 0, 2]
    assert source.load("train", 16).targets.tolist() == [0, 0, 0, 1]
    assert "cut.dcm': the DICOM file is damaged" in caplog.text
    assert not any(tag in caplog.text + "".join(capfd.readouterr()) for tag in ("Secret", "id-7"))
    assert len(set(open_source(f"{tmp_path}?group_column=none").groups("train"))) == 4


def test_the_study_stands_for_a_blank_patient_id(tmp_path):
    (tmp_path / "a").mkdir()
    for number, study in enumerate(["1.2", "1.3", "1.2"]):
        scan = dicom(GREY + number, PatientID=" ", StudyInstanceUID=study)
        (tmp_path / f"a/{number}.dcm").write_bytes(scan)
    assert open_source(str(tmp_path)).groups("train").tolist() == [0, 1, 0]


def test_the_sdk_sends_pixels_alone():
    for data, _ in CASES.values():
        sent = to_file(data)
        assert sent.startswith(b"\x89PNG")
        assert PATIENT.encode() not in sent
        assert (seen(sent) == seen(data)).all()


def test_what_is_no_image_or_too_large_is_refused_by_its_header():
    with pytest.raises(BadImage, match="holds no image"):
        to_file(dicom(GREY, Rows=None))
    with pytest.raises(TooLarge):
        open_image(dicom(GREY, Rows=60_000, Columns=60_000))


def test_a_decoder_that_has_died_is_replaced():
    decode(CASES["RGB"][0], 8)
    reader._idle[-1].process.kill()
    reader._idle[-1].process.wait()
    assert (decode(CASES["RGB"][0], 16) == COLOURS).all()


@given(st.sampled_from(sorted(CASES)), st.integers(132, 700), st.binary(min_size=1, max_size=4))
def test_a_corrupt_file_decodes_or_is_refused(case, place, noise):
    assert_decodes_or_is_refused(CASES[case][0], place, noise)


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.JPEGBaseline8Bit])
def test_the_compressions_that_no_public_sample_has(syntax):
    smooth = np.stack([GREY // 2, GREY // 3, GREY // 4], -1)
    file = pydicom.dcmread(io.BytesIO(dicom(smooth, "RGB")))
    file.file_meta.TransferSyntaxUID = syntax
    if syntax.is_compressed:
        Image.fromarray(smooth).save(jpeg := io.BytesIO(), "JPEG", quality=98, subsampling=1)
        file.PhotometricInterpretation = "YBR_FULL_422"
        file.PixelData = encapsulate([jpeg.getvalue()])
    file.save_as(buffer := io.BytesIO())
    assert np.abs(seen(buffer.getvalue()) - smooth).max() <= 3
