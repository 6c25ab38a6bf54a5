"""The experiment's tables, as Markdown."""

from coinfer_lab.shards.claims import judge
from coinfer_lab.shards.scores import Scores
from coinfer_lab.tables import markdown_table, percent

_VERDICTS = {True: "held", False: "not held", None: "not measured"}


def accuracy_table(scores: Scores) -> str:
    def entry(row: str, shards: int) -> str:
        values = scores.values(row, shards)
        return f"{percent(values)} ({len(values)})" if values else "not run"

    return markdown_table(
        ["Method and rule", *(f"K = {shards}" for shards in scores.shards)],
        [[row, *(entry(row, shards) for shards in scores.shards)] for row in scores.rows],
    )


def claims_table(scores: Scores) -> str:
    rows = [[each.claim, each.measured, _VERDICTS[each.held]] for each in judge(scores)]
    return markdown_table(["The paper's claim", "Measured, in points", "Verdict"], rows)


def traffic_table(scores: Scores) -> str:
    if not (traffic := scores.traffic()):
        return ""
    rows = [
        ["FedAvg's training", f"{traffic['fedavg_training_bytes']:,} bytes"],
        ["One query to every client, and the answers", f"{traffic['query_bytes']:,} bytes"],
        ["Break-even", f"{traffic['break_even_queries']:,} queries"],
    ]
    return markdown_table(["On the wire", "Amount"], rows)


def report(scores: Scores) -> str:
    caption = "Test accuracy in percent: mean ± deviation (seeds)."
    parts = [caption, accuracy_table(scores), traffic_table(scores), claims_table(scores)]
    return "\n\n".join(filter(None, parts)) + "\n"
