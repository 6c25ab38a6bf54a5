"""The results as Markdown tables."""

import statistics
from collections.abc import Iterator

from coinfer_lab.accuracy.rows import DEFAULT, ROWS, Row
from coinfer_lab.cells import Result
from coinfer_lab.tables import markdown_table, percent


def report(summary: Result) -> str:
    return "\n".join(f"## {title}\n\n{text}\n" for title, text in sections(summary))


def sections(summary: Result) -> Iterator[tuple[str, str]]:
    columns, cells = summary["columns"], summary["cells"]
    if rows := [_line(row, summary) for row in ROWS if row.cells(summary)]:
        header = ["Method", *columns, "Core-minutes", "MB to train", "kB a query"]
        yield "Test accuracy in percent (partitions in brackets)", markdown_table(header, rows)
    if trials := summary["fedavg_trials"]:
        header = [name.replace("_", " ") for name in trials[0]]
        rows = [
            [*list(trial.values())[:-1], percent([trial["held_out_accuracy"]])] for trial in trials
        ]
        yield "Short runs that chose FedAvg's settings", markdown_table(header, rows)
    if known := [cell for cell in DEFAULT.cells(summary) if cell["familiarity_auc"] is not None]:
        areas = [[c["familiarity_auc"] for c in known if c["column"] == name] for name in columns]
        means = [f"{statistics.mean(values):.2f}" if values else "–" for values in areas]
        yield "AUC of familiarity on a class that nobody holds", markdown_table(columns, [means])
    rows = [
        [cell["column"], cell["seed"], *(percent([value]) for value in run.values())]
        for cell in cells
        for run in cell.get("runs", [])
    ]
    if rows:
        header = ["Partition", "Seed", "`turns` half", "`plain` half", "Both, by `auto`"]
        yield "Mixed recipes", markdown_table(header, rows)
    for cell in cells:
        if joiners := cell.get("newcomers"):
            yield f"A newcomer with one class, at {cell['column']}", _newcomers(joiners)
        if "one_class_network" in cell:
            yield "One client for each class", f"{percent([cell['one_class_network']])}%"
        if sizes := cell.get("sizes"):
            header = [
                f"Clients of 20 images beside one of {cell['large_images']:,}",
                "`auto`",
                "`average`",
            ]
            rows = [
                [s["small_clients"], percent([s["auto"]]), percent([s["average"]])] for s in sizes
            ]
            yield "Small against large", markdown_table(header, rows)


def _line(row: Row, summary: Result) -> list[object]:
    def mean(field: str, unit: float) -> str:
        values = [cell[field] / unit for cell in row.cells(summary) if field in cell]
        return f"{statistics.mean(values):,.1f}" if values else "0"

    scores = [row.values(summary, column) for column in summary["columns"]]
    return [
        row.title,
        *(f"{percent(values)} ({len(values)})" if values else "–" for values in scores),
        mean("training_seconds", 60),
        mean("training_bytes", 1e6),
        "0" if row.score == "alone" else mean("query_bytes", 1e3),
    ]


def _newcomers(joiners: list[Result]) -> str:
    rows = [[j["class"], percent([j["recognised"]]), percent([j["cost"]])] for j in joiners]
    means = [statistics.mean(joiner[name] for joiner in joiners) for name in ("recognised", "cost")]
    rows.append(["Mean", *(percent([mean]) for mean in means)])
    return markdown_table(["Its class", "Recognised, %", "Old classes lose, points"], rows)
