"""What the auditor takes from a site."""

import json
from pathlib import Path

import pytest

from coinfer.audit.page import render
from coinfer.core.audits import Audit
from coinfer.errors import Unavailable
from coinfer_auditor.orders import accept_report

SAMPLE = Path(__file__).parents[1] / "compatibility" / "samples" / "audit-1.json"
REPORT = json.loads(SAMPLE.read_bytes())["report"] | {"network": None, "models": {"x": "id"}}
LOSS = REPORT["attacks"]["loss"]


def test_a_report_is_filed_under_its_sender_and_as_its_own_word():
    report = accept_report(json.dumps(REPORT | {"client": "rival", "summary": "<b>"}), "a", "id")
    assert (report.client, report.models, report.self_reported) == ("a", {"a": "id"}, True)
    page = render(Audit.new("a"), report)
    assert "own word" in page
    assert "&lt;b&gt;" in page


@pytest.mark.parametrize(
    "change",
    [
        {"models": {"x": "another"}},
        {"strongest": "missing"},
        {"non_members": 0},
        {"level": float("nan")},
        {"summary": "x" * 100_000},
        {"network": {"members": 1, "non_members": 1, "verdict": "no leak found"}},
        {"attacks": REPORT["attacks"] | {"a\n": LOSS}},
        {"attacks": REPORT["attacks"] | {"loss": LOSS | {"roc": []}}},
        {"attacks": REPORT["attacks"] | {"loss": LOSS | {"tpr_at_fpr": {"x": 1}}}},
    ],
)
def test_a_report_that_no_audit_gives_is_refused(change):
    with pytest.raises(Unavailable, match="invalid report"):
        accept_report(json.dumps(REPORT | change), "a", "id")
