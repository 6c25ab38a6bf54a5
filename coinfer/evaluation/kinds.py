"""How each kind of task is reported on."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from coinfer.core.arrays import Floats, Integers
from coinfer.core.kinds import ANOMALY, MULTI_LABEL, SINGLE_LABEL
from coinfer.evaluation import gain, report, tables
from coinfer.evaluation.anomaly import report as anomaly_report
from coinfer.evaluation.anomaly import tables as anomaly_tables
from coinfer.evaluation.findings import gain as finding_gain
from coinfer.evaluation.findings import report as finding_report
from coinfer.evaluation.findings import tables as finding_tables
from coinfer.evaluation.report import Report
from coinfer.evaluation.survey import Survey
from coinfer.evaluation.tables import Section, Table


class Reporter(NamedTuple):
    make_report: Callable[[Survey, Integers, Sequence[str]], Report]
    sections: Callable[[Report, bool], Iterator[Section]]
    takes_votes: bool = False
    """Whether its report scores each client alone."""
    takes_maps: bool = False
    """Whether its report needs each answer's heat map."""


class Comparer(NamedTuple):
    """It sets a site's model against the network."""

    compare: Callable[[Survey, Sequence[str], Floats, Integers, Sequence[str]], Report]
    gain_table: Callable[[Report], Table]


REPORTERS: dict[str, Reporter] = {
    SINGLE_LABEL: Reporter(report.make_report, tables.sections, takes_votes=True),
    MULTI_LABEL: Reporter(finding_report.make_report, finding_tables.sections),
    ANOMALY: Reporter(anomaly_report.make_report, anomaly_tables.sections, takes_maps=True),
}
COMPARERS: dict[str, Comparer] = {
    SINGLE_LABEL: Comparer(gain.compare, tables.gain_table),
    MULTI_LABEL: Comparer(finding_gain.compare, finding_tables.gain_table),
}
