from pathlib import Path

from coinfer.audit.page import render
from coinfer.core.audits import Audit

SAMPLE = Path(__file__).parents[2] / "compatibility" / "samples" / "audit-1.json"
AUDIT = Audit.model_validate_json(SAMPLE.read_bytes())


def test_names_are_escaped_once_and_their_control_characters_spelled_out():
    page = render(AUDIT, AUDIT.report.model_copy(update={"client": "<b>{{ 1 }}\u202e"}))
    assert page.count("Audit of &lt;b&gt;{{ 1 }}\\u202e") == 2
    assert not any(text in page for text in ("<script", "http:", "https:"))


def test_a_plot_takes_the_oddest_report_that_a_site_may_send():
    result = AUDIT.report.attacks["loss"].model_copy(update={"roc": [(0, 0)]})
    attacks = {letter * length: result for letter in "mw" for length in range(5, 21)}
    odd = {"attacks": attacks, "strongest": "mmmmm", "non_members": 2**31 - 1, "network": None}
    assert f">{'m' * 20}</text>" in render(AUDIT, AUDIT.report.model_copy(update=odd))


def test_a_report_without_attacks_has_no_plot():
    empty = {"attacks": {}, "strongest": None, "non_members": 0, "network": None}
    page = render(AUDIT, AUDIT.report.model_copy(update=empty))
    assert "too few images" in page
    assert "<svg" not in page
