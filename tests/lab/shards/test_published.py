from pathlib import Path

from coinfer_lab.cells import read_json
from coinfer_lab.shards import report
from coinfer_lab.shards.scores import Scores

DOCS = Path(__file__).parents[3] / "docs"


def test_the_docs_show_what_the_published_cells_say():
    scores = Scores(read_json(DOCS / "results/shards.json")["cells"])
    page = (DOCS / "paper.md").read_text("utf-8")
    for table in (report.accuracy_table, report.claims_table, report.traffic_table):
        assert table(scores) in page
