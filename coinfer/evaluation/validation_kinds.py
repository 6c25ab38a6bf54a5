"""All that sharing a head and validating it need to know about a kind of task."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from coinfer.core.kinds import MULTI_LABEL, SINGLE_LABEL
from coinfer.decisions import class_cuts
from coinfer.decisions.calibration import Aims
from coinfer.decisions.class_counts import JudgedClasses
from coinfer.decisions.counting import Judged
from coinfer.decisions.counts import Sheet
from coinfer.decisions.findings import cuts as finding_cuts
from coinfer.decisions.findings.counts import JudgedFindings
from coinfer.decisions.from_counts import Fitting
from coinfer.decisions.orders import AnyHead, Standalone
from coinfer.errors import InvalidInput
from coinfer.evaluation import validation_classes, validation_findings
from coinfer.evaluation.validation import Figures
from coinfer.evaluation.validation_cells import Report, Table
from coinfer.strategies.findings.pooled_head import PooledFindings
from coinfer.strategies.ridge.pooled_head import PooledClasses


class Validating(NamedTuple):
    head: type[AnyHead]
    judged: type[Judged]
    """What a site counts."""
    cuts: Fitting
    bars: Fitting | None
    """If the calibration takes a second step."""
    sets_cuts: Callable[[Sheet, Aims], bool]
    figures: Callable[[Mapping[str, Sheet], Standalone, tuple[bool, bool]], Figures]
    summary: Callable[[Report], Iterator[str]]
    tables: Callable[[Report], Iterator[Table]]
    template: str


VALIDATIONS: dict[str, Validating] = {
    SINGLE_LABEL: Validating(
        head=PooledClasses,
        judged=JudgedClasses,
        cuts=class_cuts.cuts,
        bars=class_cuts.bars,
        sets_cuts=class_cuts.sets_cuts,
        figures=validation_classes.figures,
        summary=validation_classes.summary,
        tables=validation_classes.tables,
        template="evaluation/validation_classes.html",
    ),
    MULTI_LABEL: Validating(
        head=PooledFindings,
        judged=JudgedFindings,
        cuts=finding_cuts.cuts,
        bars=None,
        sets_cuts=finding_cuts.sets_cuts,
        figures=validation_findings.figures,
        summary=validation_findings.summary,
        tables=validation_findings.tables,
        template="evaluation/validation_findings.html",
    ),
}


def validating(kind: str) -> Validating:
    if kind not in VALIDATIONS:
        raise InvalidInput(
            f"a task of the kind {kind} has no pooled head to validate or export; run `coinfer "
            "calibrate` before you create its snapshot, and promote that"
        )
    return VALIDATIONS[kind]
