"""What `coinfer predict` prints: a table, CSV or JSON, with a row for each image or case."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from coinfer.errors import CoinferError
from coinfer.sdk.results import Prediction
from coinfer_cli.terminal import print_table, to_csv

_OF_REPLY = ("task", "snapshot", "rule", "asked", "answered", "calibration", "cohort_id")
_MOST_CANDIDATES = 5

_Cells = dict[str, object]
"""A row, by its columns' headers."""


@dataclass(frozen=True)
class Answered:
    files: Sequence[str]
    answer: Prediction | CoinferError
    case: str | None = None
    """The caller's id, if this is a case."""
    heatmap_file: str | None = None

    @property
    def file(self) -> str:
        """The one that drove the answer. A case that failed has none."""
        if isinstance(self.answer, Prediction):
            return self.files[self.answer.image or 0]
        return self.files[0] if self.case is None else ""


def predictions_in(rows: Sequence[Answered]) -> list[Prediction]:
    return [row.answer for row in rows if isinstance(row.answer, Prediction)]


def missing(rows: Sequence[Answered]) -> dict[str, list[str]]:
    """The clients and classes that were missing in any of the requests."""
    return {
        key: sorted({name for each in predictions_in(rows) for name in getattr(each, key)})
        for key in ("missing_clients", "missing_classes")
    }


def as_reply(rows: Sequence[Answered], by_case: bool) -> dict[str, Any]:
    """The shape of the HTTP reply. Its counts are those of the least complete request."""
    good = [_json(row, row.answer) for row in rows if isinstance(row.answer, Prediction)]
    worst = min(predictions_in(rows), key=lambda each: each.answered, default=None)
    return {
        **({"cases": {each["case"]: each for each in good}} if by_case else {"predictions": good}),
        **{key: getattr(worst, key, None) for key in _OF_REPLY},
        **missing(rows),
        "errors": [
            ({"case": row.case, "files": row.files} if by_case else {"file": row.file})
            | {"error": str(row.answer)}
            for row in rows
            if isinstance(row.answer, CoinferError)
        ],
    }


def _json(row: Answered, prediction: Prediction) -> dict[str, Any]:
    fields: dict[str, Any] = asdict(prediction) | {"file": row.file}
    for name, finding in (fields["findings"] or {}).items():
        file = None if finding["image"] is None else row.files[finding["image"]]
        fields["findings"][name] = _given(finding | {"file": file})
    files = None if row.case is None else row.files
    return _given(fields | {"files": files, "heatmap_file": row.heatmap_file})


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in ([], None)}


def _shown(rows: Sequence[Answered]) -> list[Answered]:
    """A case that failed keeps its row, as its error alone does not say whose it was."""
    return [row for row in rows if row.case is not None or isinstance(row.answer, Prediction)]


def _lined_up(
    rows: Sequence[_Cells], last: Sequence[str] = ()
) -> tuple[list[str], list[list[object]]]:
    """The headers and the rows. Rows differ where one failed, or the network changed meanwhile."""
    widest_first = sorted(rows, key=len, reverse=True)
    headers = dict.fromkeys(header for row in widest_first for header in row)
    ordered = sorted(headers, key=lambda header: header in last)
    return ordered, [[row.get(header, "") for header in ordered] for row in rows]


def show_table(rows: Sequence[Answered]) -> None:
    if not (rows := _shown(rows)):
        return
    print_table(*_lined_up(list(map(_table_row, rows))))
    if votes := [cells for row in rows for cells in _vote_rows(row)]:
        print()
        print_table(*_lined_up(votes))


def _vote_rows(row: Answered) -> Iterator[_Cells]:
    if isinstance(answer := row.answer, CoinferError):
        return
    subject: _Cells = {"file": row.file} if row.case is None else {"case": row.case}
    for vote in answer.votes:
        shown = {"vote": vote.label, "confidence": f"{vote.confidence:.3g}"} if vote.label else {}
        yield {**subject, "client": vote.name, **shown, "weight": f"{vote.weight:.1%}"}


def _table_row(row: Answered) -> _Cells:
    if isinstance(answer := row.answer, CoinferError):
        return {"case": row.case, "images": len(row.files), "decision": "failed"}
    file = row.file if answer.frame is None else f"{row.file} frame {answer.frame + 1}"
    cells: _Cells = {"file": file} if row.case is None else {"case": row.case}
    if answer.flagged is not None:
        cells["flag"] = "flagged" if answer.flagged else "clear"
    if answer.anomaly is not None:
        cells |= {"anomaly": f"{answer.anomaly:.3f}", "decision": answer.decision}
    else:
        cells |= _finding_cells(answer) if answer.findings else _class_cells(answer)
    if row.case is not None:
        cells |= {"images": len(row.files), "driven by": file}
    cells["answered"] = f"{answer.answered} of {answer.asked}"
    return cells | ({"heat map": row.heatmap_file} if row.heatmap_file else {})


def _class_cells(answer: Prediction) -> _Cells:
    more = len(answer.candidates) - _MOST_CANDIDATES
    others = list(answer.probabilities.items())[1:3]
    return {
        "label": answer.label,
        "probability": f"{answer.probability:.1%}",
        "decision": answer.decision,
        "candidates": ", ".join(answer.candidates[:_MOST_CANDIDATES])
        + f" and {more} more" * (more > 0),
        "next": ", ".join(f"{label} {probability:.1%}" for label, probability in others),
    }


def _finding_cells(answer: Prediction) -> _Cells:
    def named(decision: str) -> str:
        own = ((n, f) for n, f in (answer.findings or {}).items() if f.decision == decision)
        return ", ".join(f"{name} {finding.probability:.1%}" for name, finding in own)

    return {"present": named("present"), "unsure": named("unsure"), "decision": answer.decision}


def show_csv(rows: Sequence[Answered]) -> None:
    if not (rows := _shown(rows)):
        return
    has_flags = any(each.flagged is not None for each in predictions_in(rows))
    cells = [_csv_row(row, has_flags) for row in rows]
    headers, lines = _lined_up(cells, last=["frame_number", "heatmap_file", "error"])
    sys.stdout.buffer.write(to_csv([headers, *lines]))


def _csv_row(row: Answered, has_flags: bool) -> _Cells:
    cells: _Cells = {"file": row.file}
    if row.case is not None:
        cells = {"case": row.case, "images": len(row.files), **cells}
        cells |= {"frame_number": "", "error": ""}
    is_cleared = isinstance(row.answer, Prediction) and row.answer.flagged is False
    flag: _Cells = {"flagged": str(not is_cleared).lower()} if has_flags else {}
    if isinstance(answer := row.answer, CoinferError):
        return cells | flag | {"decision": "failed", "error": str(answer)}
    if answer.frame is not None:
        # DICOM and its viewers count from 1.
        cells["frame_number"] = answer.frame + 1
    if row.heatmap_file:
        cells["heatmap_file"] = row.heatmap_file
    names = "familiarity", "rule", "asked", "answered", "decision", "calibration"
    facts = {name: getattr(answer, name) for name in names}
    if answer.findings:
        return cells | flag | _finding_columns(answer) | facts
    label: _Cells = {"label": answer.label, "probability": answer.probability}
    if answer.anomaly is not None:
        return cells | flag | {"anomaly": answer.anomaly} | label | facts
    return cells | label | facts | {"candidates": "; ".join(answer.candidates)} | flag


def _finding_columns(answer: Prediction) -> _Cells:
    """`label` lists every likely finding, so that the sheet can be corrected and trained on."""
    findings = answer.findings or {}
    likely = (n for n, f in findings.items() if f.probability >= 0.5 and f.decision != "absent")
    cells: _Cells = {"label": "|".join(dict.fromkeys([answer.label, *likely]))}
    for name, finding in sorted(findings.items()):
        cells |= {f"{name} probability": finding.probability, f"{name} decision": finding.decision}
    return cells
