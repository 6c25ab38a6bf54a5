"""A Comprehensive SR file around a report's content, in the patient's study."""

import io
from contextlib import suppress

from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset, config, uid, valuerep

import coinfer
from coinfer_pacs.asking import Answer
from coinfer_pacs.content import SCHEME, content
from coinfer_pacs.instances import Instance, text_of
from coinfer_pacs.records import Record

_REQUIRED = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex"),
    *("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName"),
)
_OPTIONAL = (
    *("IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence"),
    *("IssuerOfAccessionNumberSequence", "StudyDescription"),
)
_SERIES_NUMBER = 9900
_REPORT_CLASS = uid.ComprehensiveSRStorage


class _Document(sr.ComprehensiveSR):
    def copy_patient_and_study_information(self, dataset: Dataset) -> None:
        """highdicom's way fails on private classes and invalid values; see `_copy_tags`."""


def write_report(
    header: Dataset, images: list[Instance], answers: list[Answer], lacking: int, record: Record
) -> bytes:
    """The report that follows those in `record`. `header` is that of any of the images."""
    study, patient, number = images[0].study_uid, images[0].patient_key, record.reports + 1
    assessed = {image.key for answer in answers for image in answer.assessed}
    replaced = {n: record.standing[n].patient for n in record.replaced_by(patient, assessed)}
    notes = []
    if replaced:
        corrected = ", which has another patient id" * (set(replaced.values()) != {patient})
        notes.append(f"This report replaces an earlier one{corrected}.")
    if len(replaced) < len(record.standing):
        notes.append("An earlier report covers images that this one does not, and still stands.")
    if lacking:
        notes.append(
            f"{lacking} of the study's images were refused, have another patient id, or have been "
            "erased here since an earlier report. Send the whole study again, under one id, for a "
            "report on all of it."
        )
    document = _Document(
        evidence=[_reference(study, each.series_uid, each.uid, each.sop_class) for each in images],
        content=content(answers, lacking, notes),
        series_instance_uid=record.uid(study, patient),
        series_number=_SERIES_NUMBER,
        series_description="coinfer AI result (unverified)",
        sop_instance_uid=record.uid(study, number),
        instance_number=number,
        manufacturer="coinfer",
        software_versions=coinfer.__version__,
        coding_schemes=[CodingSchemeIdentificationItem(SCHEME, name="coinfer")],
        is_complete=not lacking and len(assessed) == len(images),
        previous_versions=[
            _reference(study, record.uid(study, of), record.uid(study, n), _REPORT_CLASS)
            for n, of in replaced.items()
        ]
        or None,
    )
    _copy_tags(header, document)
    _choose_character_set(document)
    document.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()


def _reference(study: str, series: str, instance: str, sop_class: str) -> Dataset:
    reference = Dataset()
    for keyword in _REQUIRED:
        setattr(reference, keyword, None)
    reference.StudyInstanceUID, reference.SeriesInstanceUID = study, series
    reference.SOPInstanceUID, reference.SOPClassUID = instance, sop_class
    return reference


def _copy_tags(header: Dataset, document: Dataset) -> None:
    """Names and ids go as they are, as archives match by them. An invalid date or sex is left."""
    for keyword in (*_REQUIRED, *_OPTIONAL):
        with suppress(Exception):
            element = header[keyword]
            if element.VR in ("DA", "TM"):
                valuerep.validate_value(element.VR, text_of(header, keyword), config.RAISE)
            if keyword != "PatientSex" or element.value in ("M", "F", "O"):
                # By way of JSON, text is parted from the bytes and the encoding that it came in.
                document.update(Dataset.from_json(Dataset({element.tag: element}).to_json()))


def _choose_character_set(document: Dataset) -> None:
    """The plainest that holds all of its text, as not every archive reads UTF-8."""
    texts = (e.value for e in document.iterall() if e.VR in valuerep.CUSTOMIZABLE_CHARSET_VR)
    if not (highest := max("".join(map(str, texts)))).isascii():
        document.SpecificCharacterSet = "ISO_IR 100" if highest <= "\xff" else "ISO_IR 192"
