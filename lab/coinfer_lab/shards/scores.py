"""The finished cells, arranged for tables, plots and claims."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from coinfer_lab.cells import Result
from coinfer_lab.shards.plan import FEDAVG
from coinfer_lab.traffic import break_even


class Scores:
    def __init__(self, cells: Sequence[Result]) -> None:
        """Each cell is a result with its `method`, `shards` and `seed`."""
        self.shards: list[int] = sorted({cell["shards"] for cell in cells})
        self._cells = cells
        self._by_seed: dict[tuple[str, int], dict[int, float]] = defaultdict(dict)
        for cell in cells:
            for rule, value in cell["accuracy"].items():
                row = "FedAvg" if cell["method"] == FEDAVG else f"{cell['method']}, {rule}"
                self._by_seed[row, cell["shards"]][cell["seed"]] = value
        self.rows = list(dict.fromkeys(row for row, _ in self._by_seed))

    def values(self, row: str, shards: int) -> list[float]:
        """One accuracy for each finished seed."""
        return list(self._by_seed[row, shards].values())

    def paired_means(self, rows: Sequence[str], shards: int) -> list[float] | None:
        """Each row's mean in percent, over the seeds that all have: a seed is also a partition."""
        columns = [self._by_seed[row, shards] for row in rows]
        seeds = set(columns[0]).intersection(*columns)
        if not seeds:
            return None
        return [100 * statistics.mean(column[seed] for seed in seeds) for column in columns]

    def traffic(self) -> dict[str, int] | None:
        """None unless both FedAvg and a recipe have run."""
        training = next((c["training_bytes"] for c in self._cells if "training_bytes" in c), None)
        query = next((c["query_bytes"] for c in self._cells if "query_bytes" in c), None)
        if training is None or query is None:
            return None
        return {
            "fedavg_training_bytes": training,
            "query_bytes": query,
            "break_even_queries": break_even(training, query),
            "test_images": self._cells[0]["test_images"],
        }
