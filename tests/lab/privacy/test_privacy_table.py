import json

import pytest

from coinfer.simulation.partitions import Partition
from coinfer_lab.privacy.command import command

pytestmark = pytest.mark.slow


def test_the_table_has_a_row_for_each_defence(tmp_path, capsys):
    options = {"data": "digits", "recipes": "turns", "epochs": 1, "workers": 1}
    partition = Partition(clients=2, shards=5, hold_out=0.1)
    command(partition, **options, reference_clients=1, state=tmp_path, out=tmp_path, as_json=True)
    rows = {(r["recipe"], r["defence"]): r for r in json.loads(capsys.readouterr().out)["rows"]}
    assert len(rows) == 5 == len((tmp_path / "privacy.md").read_text("utf-8").splitlines()) - 2
    assert "rmia" in rows["turns", "none"]["with_references"]["attacks"]
    bare, hidden = (rows["turns", d]["clients"]["attacks"] for d in ("none", "--label-only"))
    assert hidden["loss"]["auc"] == hidden["label"]["auc"] == bare["label"]["auc"]
    assert hidden["confidence"]["auc"] == 0.5
