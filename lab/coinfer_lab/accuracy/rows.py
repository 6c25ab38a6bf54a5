"""The rows of the table and the plot, and the finished cells behind each."""

from dataclasses import dataclass

from coinfer_lab.accuracy.plan import POOLED
from coinfer_lab.cells import Result


@dataclass(frozen=True)
class Row:
    title: str
    method: str
    score: str = ""
    pooled: bool = False

    def cells(self, summary: Result) -> list[Result]:
        ours = (cell for cell in summary["cells"] if cell["method"] == self.method)
        return [cell for cell in ours if (cell["column"] == POOLED) == self.pooled]

    def values(self, summary: Result, column: str) -> list[float]:
        """One accuracy for each finished seed. Pooled data is the same in every column."""
        cells = [cell for cell in self.cells(summary) if cell["column"] in (column, POOLED)]
        return [cell["accuracy"][self.score] for cell in cells]


DEFAULT = Row("`turns`, `auto` (the default)", "turns", "auto")
PAPER_FEDAVG = Row("FedAvg, the paper's", "fedavg")
TUNED_FEDAVG = Row("FedAvg, tuned", "tuned-fedavg")
CEILING = Row("Pooled data (the ceiling)", "pooled", pooled=True)
BACKBONE = Row("`backbone`, `auto`", "backbone")
BACKBONE_CEILING = Row("Pooled logistic regression on its features", "backbone", pooled=True)
ROWS = (
    DEFAULT,
    Row("`turns`, `evidence`", "turns", "evidence"),
    Row("`turns`, `average`", "turns", "average"),
    Row("`turns`, the best client alone", "turns", "alone"),
    PAPER_FEDAVG,
    TUNED_FEDAVG,
    CEILING,
    BACKBONE,
    BACKBONE_CEILING,
)
