import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.decisions import CLEARED, FLAGGED
from coinfer.evaluation.anomaly import tables
from coinfer.evaluation.anomaly.maps import cover_of, peaks_on_defect, pixel_auc
from coinfer.evaluation.anomaly.report import make_report
from coinfer.evaluation.survey import Survey


def test_the_figures_of_each_defect_and_site():
    truths = ["good"] * 10 + ["crack", "crack", "dent", "dent"]
    scores = np.array([*range(10), 8.5, 20, 1.5, 0.5], np.float32)
    result = AnomalyResult(
        rule="nearest",
        labels=("good", "anomalous"),
        normal="good",
        calibration="current",
        probabilities=np.full((14, 2), 0.5),
        familiarity=np.ones(14),
        flags=np.where(scores > 7.5, FLAGGED, CLEARED),
        anomaly=scores,
    )
    names = list(map(str, rows := list(range(14))))
    survey = Survey(rows, names, truths, {"nearest": truths}, merged=result, threshold=7.5)
    report = make_report(survey, np.arange(14), ["north"] * 9 + ["south"] * 5)
    assert (report["missed"], report["false_alarms"]) == (0.5, 0.2)
    assert (report["auc"], report["found_at_10_percent"]) == (pytest.approx(22 / 40), 0.5)
    assert [wrong["file"] for wrong in report["wrong"]] == ["13", "12", "9", "8"]
    assert tables.defect_table(report, False).rows == [
        ["crack", 2, "0 of 2, 0.0%", "0.950"],
        ["dent", 2, "2 of 2, 100.0%", "0.150"],
    ]
    assert tables.site_table(report, False).rows == [
        ["north", 9, "–", "1 of 9, 11.1%", "–"],
        ["south", 5, "2 of 4, 50.0%", "1 of 1, 100.0%", "0.250"],
    ]


def test_the_middle_of_the_largest_saturated_region_is_the_peak():
    heat = np.zeros((8, 8))
    heat[0, 0] = heat[3:6, 4:7] = 1

    def is_hit(heat, row, column):
        mask = np.zeros((80, 80), bool)
        mask[10 * row + 9, 10 * column] = True
        return peaks_on_defect(heat, cover_of(mask, heat))

    assert [cell for cell in np.ndindex(8, 8) if is_hit(heat, *cell)] == [(4, 5)]
    assert not peaks_on_defect(0 * heat, np.ones((8, 8)))


def test_the_pixel_auc_is_that_of_the_maps_at_the_masks_size():
    random = np.random.default_rng(0)
    maps = random.random((3, 4, 6)).round(2)
    pixels = maps.repeat(5, 1).repeat(5, 2)
    masks = random.random(pixels.shape) < pixels / 2
    found = pixel_auc(maps, list(map(cover_of, masks, maps)))
    assert found == pytest.approx(roc_auc_score(masks.ravel(), pixels.ravel()))
