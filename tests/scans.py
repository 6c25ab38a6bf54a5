"""Small DICOM and TIFF files, each with exactly the tags that a test names."""

import io
import struct

import numpy as np
import pyarrow
import pyarrow.parquet
import tifffile
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from coinfer.errors import BadImage, TooLarge
from coinfer.images.decoding import decode

PATIENT = "Secret^Name"


def saved(values, kind="PNG", **options):
    Image.fromarray(values).save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def stack(pages, **options):
    """A TIFF file with a page for each picture, and no description."""
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        for page in pages:
            file.write(page, metadata=None, **options)
    return buffer.getvalue()


def metamorph(slices, **options):
    """One page, with the other slices' pixels behind it and six numbers about each."""
    count = len(slices)
    tags = [(33628, 4, 2, (0, 0), True), (33629, 4, 6 * count, [1, 1, 2451545, 0, 0, 0] * count)]
    data = stack(slices[:1], extratags=tags, **options) + slices[1:].tobytes()
    return data.replace(*(struct.pack("<HHI", 33629, *n) for n in [(4, 6 * count), (5, count)]))


def behind_one_page(slices, **options):
    """The stack as each program writes it that describes only the first slice."""
    files = {"MetaMorph": metamorph(slices, **options)}
    for name, own in {
        "ImageJ": {"imagej": True, "metadata": {"axes": "ZYX"}},
        "shaped": {"photometric": "minisblack"},
    }.items():
        tifffile.imwrite(buffer := io.BytesIO(), slices, truncate=True, **own, **options)
        files[name] = buffer.getvalue()
    return files


def parquet(path, files, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    images = [{"bytes": data} for data in files]
    pyarrow.parquet.write_table(pyarrow.table({"image": images, **columns}), path)
    return path


def assert_decodes_or_is_refused(data, place, noise):
    try:
        shape = decode(data[:place] + noise + data[place + len(noise) :], 8, 10**6).shape
    except (BadImage, TooLarge):
        return
    assert shape == (8, 8, 3)


def dicom(values, photometric="MONOCHROME2", bits=None, compress=None, preamble=None, **tags):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID, file.SOPInstanceUID = uid.SecondaryCaptureImageStorage, "1.2.3"
    file.PatientName, file.preamble = PATIENT, preamble
    values = np.asarray(values)
    file.set_pixel_data(
        values, photometric, bits or 8 * values.itemsize, generate_instance_uid=False
    )
    if compress:
        file.compress(compress)
    for keyword, value in tags.items():
        setattr(file, keyword, value)
    file.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def tiff(values, white_is_zero=False, bits=None):
    """Grey and uncompressed, in the byte order of `values`. With `bits`, they are packed."""
    order = ">" if values.dtype.byteorder == ">" else "<"
    data = values.tobytes()
    if bits:
        planes = np.unpackbits(values.astype(">u2").view(np.uint8)).reshape(-1, 16)
        data = np.packbits(planes[:, -bits:]).tobytes()
    height, width = values.shape
    tags = {256: width, 257: height, 258: bits or 8 * values.itemsize, 259: 1}
    tags |= {262: int(not white_is_zero), 273: 8, 277: 1, 278: height, 279: len(data)}
    tags[339] = " uif".index(values.dtype.kind)
    entries = b"".join(struct.pack(order + "HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    start = (b"MM" if order == ">" else b"II") + struct.pack(order + "HI", 42, 8 + len(data))
    return start + data + struct.pack(order + "H", len(tags)) + entries + bytes(4)
