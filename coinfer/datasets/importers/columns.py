"""Finding a table's columns by their usual names."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Literal

from coinfer.core.kinds import ANOMALY
from coinfer.core.labels import column_key
from coinfer.datasets.options import NO_COLUMN, DataOptions
from coinfer.errors import InvalidInput

Role = Literal["file", "label", "split", "site", "group"]

_USUAL: dict[Role, tuple[str, ...]] = {
    # Each string is a rank. A later one counts only where no earlier one is present.
    "file": (
        "file filename filepath path image imagename imagefile imagefilename imagepath imageid "
        "imageindex img imgname imgpath imgid fname fileid photo picture id idcode name",
    ),
    "label": (
        "label class classname labelname category diagnosis dx target finding findinglabel species "
        "breed defect defecttype groundtruth classification choice",
        "labelid classid categoryid finelabel grade level condition pathology type result y",
    ),
    "split": ("split", "set subset dataset partition usage"),
    "site": ("site siteid sitename", "hospital clinic centre center institution factory"),
    "group": (
        "patient patientid patientno patientnumber subject subjectid mrn pid",
        "group groupid",
        "case caseid study studyid lesionid slideid specimenid lot batch",
    ),
}
_MASK = re.compile(r"(gt|defect|anomaly)?masks?(file|path|name|filename|image)?")
_MOST_SHOWN = 20


def whole_names(names: Sequence[str]) -> list[str]:
    """NIH's header has `Spacing[x,y]` with no quotes, and `y]` is only the tail of that name."""
    return [name for name in names if name.count("]") <= name.count("[")]


def usual(role: Role, names: Sequence[str]) -> list[str]:
    """Those of `names` that usually have this role."""
    for rank in map(str.split, _USUAL[role]):
        keys = {*rank, *(f"{key}s" for key in rank)}
        if found := [name for name in whole_names(names) if column_key(name) in keys]:
            return found
    return []


def mask_column(names: Sequence[str], options: DataOptions) -> str | None:
    """Only data of parts has one. Elsewhere `mask` may be a class or a finding."""
    found = (name for name in names if _MASK.fullmatch(column_key(name)))
    wanted = {column_key(name or "") for name in (options.label_column, options.file_column)}
    found = (name for name in found if column_key(name) not in wanted)
    return next(found, None) if options.kind == ANOMALY else None


def find_column(
    role: Role,
    names: Sequence[str],
    options: DataOptions,
    place: object,
    candidates: Sequence[str] | None = None,
    content: Callable[[str], Hashable] = str,
) -> str | None:
    """The column that the options name, or the one candidate. Two of equal `content` are one."""
    if wanted := getattr(options, f"{role}_column"):
        same = [name for name in names if name == wanted]
        candidates = same or [name for name in names if column_key(name) == column_key(wanted)]
        if not candidates and wanted != NO_COLUMN:
            raise no_column(role, names, place, wanted)
    elif candidates is None:
        candidates = usual(role, names)
    if len(candidates) > 1 and len(set(map(content, candidates))) > 1:
        raise InvalidInput(
            f"{place} has several columns that could give the {role}: {_listed(candidates)}; "
            f"choose one with --{role}-column"
        )
    return candidates[0] if candidates else None


def no_column(role: Role, names: Sequence[str], place: object, wanted: str = "") -> InvalidInput:
    what = repr(wanted) if wanted else f"that is known to give the {role}"
    return InvalidInput(
        f"{place} has no column {what}; choose one of {_listed(names)} with --{role}-column"
    )


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:_MOST_SHOWN])
    return shown + ", …" * (len(names) > _MOST_SHOWN)
