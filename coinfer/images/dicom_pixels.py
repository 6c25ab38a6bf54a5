"""From a DICOM file's stored values to what a viewer shows, by pydicom."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image
from pydicom import Dataset, dcmread, pixels, uid

from coinfer.core.arrays import Floats, Pixels
from coinfer.errors import BadImage
from coinfer.images.deep import Scale, Values, extent, finite, scale_of
from coinfer.images.dicom_tables import as_signed, first_table, used_bits

_GREY = ("MONOCHROME1", "MONOCHROME2")
_HIGH_THROUGHPUT = (uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL)


def read_header(data: bytes) -> dict[str, Any]:
    file = _open(data, stop_before_pixels=True)
    if not (file.get("Rows") and file.get("Columns")):
        raise BadImage("the DICOM file holds no image; send one that does, not a report or index")
    patient, study = (
        str(file.get(keyword) or "").strip(" \0") for keyword in ("PatientID", "StudyInstanceUID")
    )
    return {
        "width": int(file.Columns),
        "height": int(file.Rows),
        "frames": int(file.get("NumberOfFrames") or 1),
        "channels": 1 if file.PhotometricInterpretation in _GREY else 3,
        "patient": patient or study,
        "study": study,
    }


def frame_reader(data: bytes) -> Callable[[int], tuple[Image.Image, str]]:
    """A function from a frame's index to its picture in 8 bits, and the depth that it had."""
    return partial(_read_frame, _open(data))


def _read_frame(file: Dataset, index: int) -> tuple[Image.Image, str]:
    """Without a window, each frame is stretched by itself, as it would be in a file of its own.

    The range of the first will not do for the rest, since a volume often starts with air.
    """
    stored = _stored(file, index)
    stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    bits = int(file.get("BitsStored") or file.BitsAllocated)
    if file.PhotometricInterpretation in _GREY:
        levels = _grey(stored, _frame_tags(file, index))
    elif file.PhotometricInterpretation == "PALETTE COLOR":
        table = pixels.apply_color_lut(np.arange(2**bits, dtype=stored.dtype), file)[..., :3]
        colours = pixels.apply_color_lut(stored, file)[..., :3]
        levels = Scale.of_bits(used_bits(table, 16)).to_bytes(colours)
    else:
        stored = stored.view(f"u{stored.itemsize}")
        scale = scale_of(stored) if bits == 16 else Scale.of_bits(bits)
        levels = scale.to_bytes(stored)
    return Image.fromarray(levels), f"{bits}-bit"


def _open(data: bytes, stop_before_pixels: bool = False) -> Dataset:
    if data.startswith(b"DICM") and data[128:132] != b"DICM":
        data = bytes(128) + data
    return dcmread(io.BytesIO(data), stop_before_pixels=stop_before_pixels, force=True)


def _stored(file: Dataset, index: int) -> Values:
    syntax = file.file_meta.get("TransferSyntaxUID")
    if syntax is None:
        implicit, little_endian = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little_endian else uid.ExplicitVRBigEndian
        syntax = uid.ImplicitVRLittleEndian if implicit else explicit
    elif syntax in _HIGH_THROUGHPUT:
        # Pillow's OpenJPEG reads these, though pydicom does not offer them to it.
        syntax = uid.JPEG2000
    elif syntax == uid.JPEGExtended12Bit and file.BitsStored > 8:
        # Likewise GDCM, which goes by the JPEG's own header.
        syntax = uid.JPEGLossless
    file.file_meta.TransferSyntaxUID = syntax
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        raise BadImage(
            "the DICOM file is a video or has a rare compression; export it uncompressed"
        ) from None
    if not decoder.is_available:
        raise ModuleNotFoundError(name="gdcm")
    # Pillow goes first, so that a file gives the same pixels whatever else is installed.
    plugin = "pillow" if "pillow" in decoder.available_plugins else ""
    try:
        return pixels.pixel_array(file, index=index, decoding_plugin=plugin)
    except RuntimeError:
        return pixels.pixel_array(file, index=index)


def _frame_tags(file: Dataset, index: int) -> Dataset:
    """The tags for one frame. An enhanced file has its rescale and window in functional groups."""
    shared = (file.get("SharedFunctionalGroupsSequence") or [])[:1]
    own = (file.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    # A copy, so that no frame inherits from the one that was read before it.
    tags = file[:]
    for group in (*shared, *own):
        for part in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            for item in (group.get(part) or [])[:1]:
                tags.update(item)
    return tags


def _grey(stored: Values, file: Dataset) -> Pixels:
    padding = _padding(stored, file)
    if stored.dtype.kind == "f" or stored.itemsize > 2:
        grey = _shown(finite(stored), stored, padding, file)
    else:
        # Each value that occurs is worked out once, so a mammogram needs no copies in float64.
        present = np.unique(stored)
        table = np.zeros(2**16, np.uint8)
        table[present] = _shown(present, stored, padding, file)
        grey = table[stored]
    if padding.any() and not padding.all():
        # Some files name a value that tissue has too, which must not become a black speck.
        inside = stored[~padding]
        grey[padding & ~((stored > inside.min()) & (stored < inside.max()))] = 0
    return grey


def _padding(stored: Values, file: Dataset) -> Values:
    """Which pixels only fill the rectangle around the image, by PS3.3 C.7.5.1.1.2."""
    is_float = stored.dtype.kind == "f"
    prefix = {4: "Float", 8: "DoubleFloat"}[stored.itemsize] if is_float else ""
    padding: Values = ~np.isfinite(stored)
    value, limit = (file.get(f"{prefix}PixelPadding{end}") for end in ("Value", "RangeLimit"))
    ends = [end for end in (value, limit) if isinstance(end, int | float)]
    if ends and not is_float:
        # Their VR often disagrees with the pixels' sign.
        ends = [as_signed(int(end)) if stored.dtype.kind == "i" else end % 2**16 for end in ends]
    if ends:
        padding |= (stored >= min(ends)) & (stored <= max(ends))
    return padding


def _shown(codes: Values, stored: Values, padding: Values, file: Dataset) -> Pixels:
    """The grey of each code: by the file's table, else its first window, else the image's range."""
    is_signed = stored.dtype.kind != "u"
    slope = float(file.get("RescaleSlope") or 1)
    intercept = float(file.get("RescaleIntercept") or 0)
    if modality := first_table(file, "ModalityLUTSequence", is_signed):
        values, is_signed = modality(codes.astype(np.float64)), False
    else:
        values = codes.astype(np.float64) * slope + intercept
        is_signed = _may_be_negative(stored, file, slope, intercept)
    if voi := first_table(file, "VOILUTSequence", is_signed):
        levels = voi(values) * 255 / (2**voi.bits - 1)
    elif window := _window(file, is_fine=stored.dtype.kind == "f" or abs(slope) < 1):
        levels = pixels.apply_windowing(values, window)
    elif stored.dtype.kind == "u" and file.get("BitsStored") == 8 and not modality:
        levels = codes.astype(np.float64)
    else:
        levels = _stretched(values, codes, stored, padding)
    grey: Pixels = np.round(levels).clip(0, 255).astype(np.uint8)
    inverse = file.get("PresentationLUTShape") == "INVERSE"
    return ~grey if inverse or file.PhotometricInterpretation == "MONOCHROME1" else grey


def _may_be_negative(stored: Values, file: Dataset, slope: float, intercept: float) -> bool:
    """Whether any value that could be stored is negative once it is rescaled."""
    count = 2 ** int(file.get("BitsStored") or file.BitsAllocated)
    least = 0 if stored.dtype.kind == "u" else -count // 2
    return bool(min(least * slope, (least + count - 1) * slope) + intercept < 0)


def _window(file: Dataset, is_fine: bool) -> Dataset | None:
    """The file's first window, for pydicom to apply with an output of 8 bits.

    DICOM's LINEAR function takes 1 off the width, as it is made for whole numbers. For values
    that are finer than that, a width of 1 would be a threshold.
    """
    centres, widths = (np.ravel(file.get(f"Window{part}")) for part in ("Center", "Width"))
    if centres[0] in (None, "") or widths[0] in (None, "") or float(widths[0]) <= 0:
        return None
    window = Dataset()
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = 8, 0
    window.WindowCenter, window.WindowWidth = float(centres[0]), float(widths[0])
    window.VOILUTFunction = file.get("VOILUTFunction")
    if window.VOILUTFunction not in ("SIGMOID", "LINEAR_EXACT"):
        window.VOILUTFunction = "LINEAR_EXACT" if is_fine or window.WindowWidth < 1 else "LINEAR"
    return window


def _stretched(values: Floats, codes: Values, stored: Values, padding: Values) -> Floats:
    """From 0 to 255, for the darkest to the brightest that is neither padding nor an outlier."""
    if padding.all():
        return np.zeros_like(values)
    if padding.any():
        stored = np.where(padding, np.median(stored[~padding]).astype(stored.dtype), stored)
    least, most = extent(stored)
    inside = values[(codes >= least) & (codes <= most)]
    black, white = float(inside.min()), float(inside.max())
    return (values - black) * (255 / (white - black or 1))
