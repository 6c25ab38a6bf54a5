"""What is read from a DICOM instance: its identity, and what rules and reports go by."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, dcmread
from pydicom.multival import MultiValue
from pydicom.uid import UID

from coinfer.core.storage import digest_bytes


def read_header(file: Path | BinaryIO) -> Dataset:
    return dcmread(file, stop_before_pixels=True)


def text_of(header: Dataset, keyword: str) -> str:
    """A tag as DICOM writes it, and empty if it is missing or damaged."""
    try:
        value = header.get(keyword)
    except Exception:
        return ""
    return "\\".join(map(str, value if isinstance(value, MultiValue) else [value or ""])).strip()


def _key(*texts: str) -> str:
    return digest_bytes(json.dumps(texts).encode())[:32]


@dataclass(frozen=True, slots=True)
class Instance:
    study_uid: str
    series_uid: str
    uid: str
    sop_class: str
    patient: str
    modality: str
    body_part: str
    description: str
    image_type: str
    is_image: bool

    @classmethod
    def of(cls, header: Dataset) -> "Instance":
        sop_class = UID(text_of(header, "SOPClassUID"))
        is_known = sop_class.name != sop_class
        regions = header.get("AnatomicRegionSequence") or [Dataset()]
        return cls(
            study_uid=text_of(header, "StudyInstanceUID"),
            series_uid=text_of(header, "SeriesInstanceUID"),
            uid=text_of(header, "SOPInstanceUID"),
            sop_class=sop_class,
            patient=text_of(header, "PatientID"),
            modality=text_of(header, "Modality"),
            body_part=text_of(header, "BodyPartExamined") or text_of(regions[0], "CodeMeaning"),
            description=text_of(header, "SeriesDescription"),
            image_type=text_of(header, "ImageType"),
            # By its class, so that an image which has lost its pixels is reported as unreadable.
            is_image=bool(re.search("Image Storage|US Volume", sop_class.name))
            if is_known
            else "Rows" in header,
        )

    @property
    def can_be_referenced(self) -> bool:
        """Leading zeros are against the standard too, but common and harmless."""
        uids = self.study_uid, self.series_uid, self.uid, self.sop_class
        return all(len(uid) <= 64 and re.fullmatch(r"[0-9]+(\.[0-9]+)*", uid) for uid in uids)

    @property
    def study_key(self) -> str:
        """Only digests name files."""
        return _key(self.study_uid)

    @property
    def patient_key(self) -> str:
        return _key(self.study_uid, self.patient)

    @property
    def key(self) -> str:
        return _key(self.study_uid, self.uid)
