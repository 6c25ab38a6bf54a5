import numpy as np
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from coinfer.core.findings import ABSENT, PRESENT, UNDECIDED, truths_of
from coinfer.errors import InvalidInput
from coinfer.evaluation.findings import tables
from coinfer.evaluation.findings.gain import compare
from coinfer.evaluation.findings.report import make_report
from coinfer.evaluation.metrics import auc, mean_auc
from coinfer.evaluation.survey import Survey


def survey(marks, probabilities, labelled="ab", held="ab", calibration="current"):
    """A finding is absent under 0.2, and present from 0.8."""
    rows, probabilities = len(marks), np.array(probabilities)
    codes = np.select([probabilities < 0.2, probabilities >= 0.8], [ABSENT, PRESENT], UNDECIDED)
    is_calibrated = calibration != "none"
    details = dict.fromkeys(["appearance", "misfit"]) | {
        "kind": "multi-label",
        "classes": [*held],
        "probabilities": probabilities,
        "familiarity": [1] * rows,
        "candidates": [["a"]] * rows,
        "decisions": ["unsure" if is_calibrated else "uncalibrated"] * rows,
        "calibration": calibration,
        "flagged": (codes.any(1) | (not is_calibrated)).tolist(),
        "findings": codes.tolist() if is_calibrated else None,
        "normal": "no finding",
    }
    truths = truths_of(np.array(marks, np.int8), labelled)
    asked = Survey([*range(rows)], [f"{row}.png" for row in range(rows)], truths)
    rules = {"auto": {"rule": "findings", "labels": ["a"] * rows}}
    asked.add(
        {"answered": 1, "asked": 1, "cohort_id": "", "rules": rules, "details": details}, rows
    )
    return asked


def report(marks, *arguments, sites="", **options):
    return make_report(survey(marks, *arguments, **options), np.arange(len(marks)), [*sites])


MARKS = [[1, 0], [1, 1], [0, 0], [0, 0], [1, 0], [0, -1], [-1, -1]]
SCORES = [[0.9, 0.1], [0.1, 0.5], [0.15, 0.1], [0.85, 0.1], [0.05, 0.1], [0.1, 0.1], [0.9, 0.9]]


def test_each_finding_the_flag_and_each_site_are_counted():
    made = report(MARKS, SCORES, sites="nnnssss")
    a, b = made["per_class"].values()
    assert (a["images"], a["other_images"], a["missed"], a["cleared"]) == (3, 3, 2 / 3, 2 / 3)
    assert (a["present"], a["wrongly_present"], b["present"], b["other_images"]) == (2, 1, 0, 4)
    assert (a["auc"], b["auc"], made["mean_auc"]) == pytest.approx((7 / 18, 1, 25 / 36))
    assert b["calibration_error"] == pytest.approx((4 * 0.1 + 0.5) / 5)
    assert (made["abnormal_images"], made["normal_images"]) == (3, 2)
    assert (made["missed"], made["cleared"]) == (1 / 3, 1 / 2)
    north, south = made["sites"].values()
    assert (north["missed"], south["missed"], south["findings_with_auc"]) == (0, 1, 1)
    wrong = [(each["file"], each["missed"], each["wrongly_present"]) for each in made["wrong"]]
    assert wrong == [("4.png", ["a"], []), ("1.png", ["a"], []), ("3.png", [], ["a"])]
    assert tables.finding_table(made, False).rows[0][:5] == [
        *("a", 3, "2 of 3, 66.7%", "2 of 3, 66.7%", "1 of 2")
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_answer_about_an_unknown_mark_changes_no_findings_figure(seed):
    random = np.random.default_rng(seed)
    marks, (scores, others) = random.integers(-1, 2, (60, 2)), random.random((2, 60, 2))
    one, other = report(marks, scores), report(marks, np.where(marks < 0, others, scores))
    for key in ("per_class", "mean_auc", "mean_auc_interval", "present", "cleared"):
        assert one[key] == other[key]


def test_a_finding_that_one_side_lacks_has_a_warning_and_no_figure():
    made = report(MARKS, SCORES, labelled="ac")
    for name in "bc":
        assert {v for key, v in made["per_class"][name].items() if "images" not in key} == {None}
    assert made["mean_auc"] == made["per_class"]["a"]["auc"]
    assert "none of these images has 'b'" in made["warnings"][0]
    assert "no client labels 'c'" in made["warnings"][1]
    cleared = report([[0, 1]], [[0.1, 0.1]], labelled="ac")
    assert (cleared["missed"], cleared["wrong"][0]["missed"]) == (1, ["c"])
    assert cleared["mean_auc"] is None
    with pytest.raises(InvalidInput, match="none of the network's findings"):
        report(MARKS, SCORES, labelled="cd")


def test_nothing_counts_as_found_before_a_calibration():
    made = report(MARKS, SCORES, calibration="none", sites="nnnssss")
    assert (made["per_class"]["a"]["missed"], "missed" in made, made["wrong"]) == (None, False, [])
    assert made["mean_auc"] == pytest.approx(25 / 36)
    shown = tables.sections(made | {"task": "eyes", "models": {}}, details=True)
    assert "no decisions before" in str([*shown])


def test_a_gain_is_over_the_findings_that_both_have():
    asked = survey([[1, 0, 1], [0, 1, 0], [1, 1, 0]], [[0.9, 0.1], [0.1, 0.5], [0.8, 0.6]], "abc")
    own = np.array([[0.9, 0.5, 0.2], [0.1, 0.5, 0.3], [0.2, 0.5, 0.4]])
    gain = compare(asked, ["C", "z", "a"], own, np.arange(3), ["a", "b"])
    assert (gain["alone"], gain["network"], gain["gain"]) == (0.5, 1, 0.5)
    aucs = {name: (each["alone"], each["network"]) for name, each in gain["classes"].items()}
    assert aucs == {"a": (0.5, 1), "b": (None, 1), "c": (1, None)}


def test_the_mean_aucs_interval_counts_groups_and_not_copies():
    random = np.random.default_rng(0)
    marks = random.integers(0, 2, (200, 1))
    scores, groups = marks + random.normal(size=marks.shape), np.arange(200)
    one = auc(marks[:, 0] > 0, scores[:, 0], groups)
    copied = mean_auc(np.tile(marks, (4, 3)), np.tile(scores, (4, 3)), np.tile(groups, 4))
    assert copied.value == pytest.approx(roc_auc_score(marks[:, 0], scores[:, 0]))
    assert copied.interval == pytest.approx(one.interval, abs=0.003)


@pytest.mark.slow
def test_the_mean_aucs_interval_holds_the_truth():
    random, truth, held = np.random.default_rng(0), norm.cdf(1.5 / 2), 0
    for _ in range(200):
        marks = (random.random((80, 3)) < 0.3).repeat(3, 0).astype(np.int8)
        noise = random.normal(size=(80, 3)).repeat(3, 0) + random.normal(size=(240, 1))
        low, high = mean_auc(marks, 1.5 * marks + noise, np.arange(240) // 3).interval
        held += low <= truth <= high
    assert 184 <= held <= 198
