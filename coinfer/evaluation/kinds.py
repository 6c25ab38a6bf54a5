"""How each kind of task is reported on."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from coinfer.core.arrays import Floats, Integers
from coinfer.core.kinds import MULTI_LABEL, SINGLE_LABEL
from coinfer.evaluation import gain, report, tables
from coinfer.evaluation.findings import gain as finding_gain
from coinfer.evaluation.findings import report as finding_report
from coinfer.evaluation.findings import tables as finding_tables
from coinfer.evaluation.report import Report
from coinfer.evaluation.survey import Survey
from coinfer.evaluation.tables import Section, Table


class Reporter(NamedTuple):
    make_report: Callable[[Survey, Integers, Sequence[str]], Report]
    sections: Callable[[Report, bool], Iterator[Section]]
    compare: Callable[[Survey, Sequence[str], Floats, Integers, Sequence[str]], Report]
    """Sets a site's model against the network."""
    gain_table: Callable[[Report], Table]
    takes_votes: bool
    """Whether its report scores each client alone."""


REPORTERS: dict[str, Reporter] = {
    SINGLE_LABEL: Reporter(
        report.make_report, tables.sections, gain.compare, tables.gain_table, takes_votes=True
    ),
    MULTI_LABEL: Reporter(
        finding_report.make_report,
        finding_tables.sections,
        finding_gain.compare,
        finding_tables.gain_table,
        takes_votes=False,
    ),
}
