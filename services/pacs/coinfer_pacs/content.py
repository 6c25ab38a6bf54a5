"""The tree of a report: who made it, a summary, and a section for each task."""

import uuid
from collections.abc import Iterable, Iterator

from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import UID

import coinfer
from coinfer.core.text import printable
from coinfer_pacs.asking import Answer
from coinfer_pacs.instances import Instance
from coinfer_pacs.reading import Line, read

SCHEME = "99COINFER"
_DEVICE_UID = f"2.25.{uuid.uuid5(uuid.NAMESPACE_OID, 'coinfer pacs').int}"
_NOTICE = "Made by software. No person has verified it, and it is not a diagnosis."
_CONTAINS, _CONTEXT, _PROPERTY = "CONTAINS", "HAS OBS CONTEXT", "HAS PROPERTIES"
DCM = codes.DCM


def _own(meaning: str) -> Code:
    """A concept that the standard has no code for."""
    return Code(meaning.lower().replace(" ", "-"), SCHEME, meaning)


def _text(name: Code, text: str, relation: str = _CONTAINS) -> sr.ContentItem:
    return sr.TextContentItem(name, printable(text), relation)


def _image(name: Code, image: Instance, frame: int | None, relation: str) -> sr.ContentItem:
    if UID(image.sop_class).name == image.sop_class:
        # Readers refuse a whole report in which an IMAGE has a class that they do not know.
        return sr.CompositeContentItem(name, image.sop_class, image.uid, relation)
    number = None if frame is None else frame + 1
    return sr.ImageContentItem(name, image.sop_class, image.uid, number, None, relation)


def _holding(item: sr.ContentItem, children: Iterable[sr.ContentItem]) -> sr.ContentItem:
    item.ContentSequence = sr.ContentSequence(list(children))
    return item


def content(answers: list[Answer], lacking: int, notes: list[str]) -> sr.ContentItem:
    summary = [
        f"{answer.task}: " * (len(answers) > 1 and bool(answer.task))
        + read(answer, lacking).conclusion
        for answer in answers
    ]
    items = [
        sr.CodeContentItem(DCM.ObserverType, DCM.Device, _CONTEXT),
        *sr.DeviceObserverIdentifyingAttributes(_DEVICE_UID, name="coinfer"),
        _text(DCM.AlgorithmName, "coinfer", _CONTEXT),
        _text(DCM.AlgorithmVersion, coinfer.__version__, _CONTEXT),
        *(_text(DCM.Summary, text) for text in summary),
        *(_text(DCM.Comment, text) for text in (*notes, _NOTICE)),
    ]
    for answer in answers:
        section = sr.ContainerContentItem(DCM.Findings, False, relationship_type=_CONTAINS)
        items.append(_holding(section, _section(answer, lacking)))
    return _holding(sr.ContainerContentItem(codes.LN.DiagnosticImagingReport, False), items)


def _section(answer: Answer, lacking: int) -> Iterator[sr.ContentItem]:
    reading, prediction = read(answer, lacking), answer.prediction
    series = dict.fromkeys(image.description for image in answer.assessed)
    facts = {
        "Task": answer.task,
        "Snapshot": prediction and prediction.snapshot,
        "Request id": prediction.request_id
        if prediction
        else getattr(answer.error, "request_id", ""),
        "Calibration": prediction and prediction.calibration,
        "Missing sites": prediction and ", ".join(prediction.missing_clients),
        "Series assessed": ", ".join(filter(None, series)),
    }
    yield from (_text(_own(name), text, _CONTEXT) for name, text in facts.items() if text)
    count = Code("{images}", "UCUM", "images")
    yield sr.NumContentItem(_own("Images assessed"), len(answer.assessed), count, None, _CONTAINS)
    if reading.flagged is not None:
        flag = codes.SCT.Yes if reading.flagged else codes.SCT.No
        yield sr.CodeContentItem(_own("Flagged"), flag, _CONTAINS)
    for line in reading.lines:
        yield _holding(_text(DCM.Finding, line.name), _properties(line, answer.assessed))
    for image in answer.unreadable:
        yield _image(_own("Unreadable image"), image, None, _CONTAINS)


def _properties(line: Line, images: list[Instance]) -> Iterator[sr.ContentItem]:
    yield sr.CodeContentItem(_own("Decision"), _own(line.decision), _PROPERTY)
    if line.probability is not None:
        probability, unit = round(float(line.probability), 4), Code("1", "UCUM", "no units")
        yield sr.NumContentItem(DCM.Probability, probability, unit, None, _PROPERTY)
    if line.image is not None:
        yield _image(DCM.SourceImage, images[line.image], line.frame, "INFERRED FROM")
