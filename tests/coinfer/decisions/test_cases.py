"""Calibrating findings and cases, on simulated scores."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.cases import band_of, members_of, rounded, sizes_in_words, span_of
from coinfer.core.decisions import CLEARED, SURE, UNKNOWN
from coinfer.core.finding_results import FindingsResult
from coinfer.core.findings import ABSENT, PRESENT, truths_of
from coinfer.core.predictions import merged_prediction, plain, predictions_of
from coinfer.core.results import Result
from coinfer.decisions.calibration import Aims, Calibrations
from coinfer.decisions.cases import calibrate, decider_of
from coinfer.decisions.deciding import Match
from coinfer.decisions.kinds import KINDS
from coinfer.decisions.numerics import sigmoid, student_quantile
from coinfer.decisions.observations import Observations
from coinfer.errors import InvalidInput
from coinfer.strategies import Cohort
from tests.cohorts import client

LABELS = ("good", "ill")
COHORT = Cohort([client("any", LABELS, [9, 9])])
KIND_NAMES = pytest.mark.parametrize("kind", ["single-label", "multi-label"])


def scanned(kind, cases, size, seed, rate=0.4, gap=3.0):
    """A case that is ill shows it in one image."""
    random, images = np.random.default_rng(seed), cases * size
    is_ill = np.zeros(images, bool)
    is_ill[::size] = random.random(cases) < rate
    ill = sigmoid(2 * (random.normal(size=images) + gap * is_ill) - 4).astype("f4")
    familiarity = random.uniform(0.3, 1, images).astype("f4")
    numbers = np.arange(images) // size
    if kind == "single-label":
        result = Result("sum", LABELS, np.column_stack([1 - ill, ill]), familiarity, normal="good")
        return Observations(
            COHORT, result, [LABELS[x] for x in 1 * is_ill], numbers, numbers.tolist()
        )
    cohort, result = (
        Cohort([client("any", ["ill"], [9])]),
        FindingsResult("findings", ["ill"], ill[:, None], familiarity),
    )
    return Observations(
        cohort, result, truths_of(is_ill[:, None].astype("i1"), ["ill"]), numbers, numbers.tolist()
    )


def fitted(seen, **aims):
    normal = "good" * (seen.result.kind == "single-label")
    calibration = calibrate(seen, Aims(error=0.05, normal=normal, **aims)).calibration
    (stored,) = Calibrations.from_bytes(Calibrations("auto", (calibration,)).to_bytes()).every
    return decider_of(stored, seen.cohort, normal)


def by_case(decider, seen, size):
    cases = list(members_of(seen.cases).values())
    result = decider.in_case(seen.result, size).merged(cases).result
    return result, np.array([truth not in ("good", '{"ill": 0}') for truth in seen.truths[::size]])


def test_bands_are_powers_of_four():
    assert [band_of(n) for n in (1, 2, 4, 5, 16, 17, 200, 1025, 10**6)] == [
        0,
        1,
        1,
        2,
        2,
        3,
        4,
        6,
        6,
    ]
    spans = [sizes_in_words(span_of(sizes)) for sizes in ([4, 2], [65, 250], [1025, 9999])]
    assert spans == ["2 to 4", "65 to 256", "1025 or more"]


@KIND_NAMES
@pytest.mark.parametrize("size", [2, 40])
def test_cases_keep_to_the_miss_and_are_seldom_unknown(kind, size):
    decider = fitted(scanned(kind, 600, size, 0, gap=4))
    result, is_ill = by_case(decider, scanned(kind, 800, size, 1, gap=4), size)
    assert np.mean(result.flags[is_ill] == CLEARED) < 0.075
    assert np.mean(result.flags[~is_ill] == CLEARED) > 0.3
    assert np.mean(result.decisions == UNKNOWN) < 0.06
    is_right = (np.array(result.label_names()) == "ill") == is_ill
    assert is_right[result.decisions == SURE].mean() > 0.93


@given(st.integers(1, 5000))
def test_a_rounded_size_is_near_and_in_the_same_band(size):
    assert band_of(rounded(size)) == band_of(size)
    words = sizes_in_words(span_of([size])).split()
    if size <= 4096:
        assert rounded(int(words[-1])) == rounded(size) < rounded(int(words[-1]) + 1)
    assert 0.8 * size <= rounded(size) == rounded(rounded(size)) <= size


@KIND_NAMES
@pytest.mark.parametrize(("then", "now"), [(2, 20), (2, 4), (16, 5)])
def test_a_case_of_another_size_misses_no_more_and_is_never_sure_of_a_finding(kind, then, now):
    decider = fitted(scanned(kind, 2000, then, 0))
    result, is_ill = by_case(decider, scanned(kind, 500, now, 1), now)
    assert np.mean(result.flags[is_ill] == CLEARED) < 0.05
    assert not (result.decisions == SURE)[result.flags != CLEARED].any()


@KIND_NAMES
@given(st.integers(0, 999), st.integers(1, 11), st.booleans())
def test_a_case_is_the_same_in_any_parts(kind, seed, cut, is_stale):
    decider, seen = fitted(scanned(kind, 60, 12, 0)), scanned(kind, 1, 12, seed, rate=0.5)
    match = Match(decider.status("why" * is_stale), decider)
    result = match.apply(seen.result, None, 12)

    def prediction(rows):
        merged = result.merged([rows])
        own = plain(predictions_of(merged.result, slice(None), None)[0])
        facts = {"rule": "any", "normal": result.normal, "calibration": result.calibration}
        return own | facts | {"answered": 1, "image": int(merged.drivers[0])}

    whole, merged = (
        prediction(np.arange(12)),
        merged_prediction([prediction(np.arange(cut)), prediction(np.arange(cut, 12))]),
    )
    for name in (
        "label",
        "probability",
        "probabilities",
        "decision",
        "flagged",
        "candidates",
        "image",
    ):
        assert merged[name] == whole[name]
    assert not (is_stale and (whole["decision"] == "sure" or not whole["flagged"]))


@pytest.mark.parametrize("positives", [4, 10, 60])
def test_absent_keeps_to_the_miss_with_few_positives_too(positives):
    test, misses = scanned("multi-label", 2000, 1, 0, rate=1, gap=1.5), []
    for seed in range(1, 60):
        decider = fitted(scanned("multi-label", 150, 1, seed, rate=positives / 150, gap=1.5))
        misses.append(np.mean(decider(test.result).findings == ABSENT))
    assert 0.005 < np.mean(misses) < 0.055


def sliced(seen, slices):
    """Each image as so many like slices of its patient."""
    return replace(seen.of_rows(np.repeat(np.arange(len(seen.groups)), slices)), cases=())


@pytest.mark.slow
@pytest.mark.parametrize("patients", [2, 5, 25])
def test_a_patients_many_slices_count_once(patients):
    test, misses = scanned("multi-label", 2000, 1, 0, rate=1, gap=1.5), []
    for seed in range(1, 25):
        seen = scanned("multi-label", 60, 1, seed, rate=patients / 60, gap=1.5)
        decider = fitted(sliced(seen, 20))
        assert decider.calibration.levels == pytest.approx(
            fitted(seen).calibration.levels, abs=0.03
        )
        misses.append(np.mean(decider(test.result).findings == ABSENT))
    assert np.mean(misses) < 0.055


@KIND_NAMES
@pytest.mark.parametrize("many_are_faint", [False, True])
def test_the_flag_keeps_to_the_miss_by_patients_and_by_images(kind, many_are_faint):
    """A large lesion spans many slices and is plain, or a hard one is photographed often."""

    def uneven(seed):
        seen = scanned(kind, 1000, 1, seed, gap=1.5)
        is_plain = seen.result.probabilities[:, -1] > 0.1
        return seen, sliced(seen, np.where(is_plain != many_are_faint, 10, 1))

    decider = fitted(uneven(0)[1])
    for seen in uneven(1):
        result, is_ill = decider(seen.result), np.isin(seen.truths, ["ill", '{"ill": 1}'])
        assert np.mean(result.flags[is_ill] == CLEARED) < 0.07


def test_the_level_of_a_few_patients_is_not_that_of_their_slices():
    seen = scanned("single-label", 60, 1, 1, rate=0.15)
    calibration, ill = fitted(sliced(seen, 20)).calibration, seen.truths.count("ill")
    assert calibration.flag_level == calibration.levels["ill"] == pytest.approx(ill / (ill + 1))


def test_the_slices_of_a_few_patients_do_not_vouch_for_present():
    seen = scanned("multi-label", 60, 1, 1, rate=0.1, gap=5)
    assert "ill" in fitted(sliced(seen, 50)).never_sure


@pytest.mark.parametrize("ill", [0, 2, 8])
def test_a_finding_that_few_cases_have_goes_by_the_images_cut(ill):
    seen = scanned("multi-label", 300, 1, 0)
    has = np.array(seen.truths) == '{"ill": 1}'
    paired = np.r_[np.flatnonzero(has)[:ill], np.flatnonzero(~has)[:40]]
    decider = fitted(seen.of_rows(np.r_[np.arange(300), paired]))
    asked = replace(scanned("multi-label", 500, 1, 1).result, familiarity=np.ones(500))
    in_cases, alone = (decider.in_case(asked, size).findings == ABSENT for size in (2, 1))
    assert 1 in decider.cases
    assert in_cases.mean() > 0.4
    assert (in_cases == alone).all()


def test_probabilities_are_calibrated_and_present_is_right():
    seen = scanned("multi-label", 20_000, 1, 1, rate=0.1, gap=2.5)
    result, has = by_case(fitted(scanned("multi-label", 5000, 1, 0, rate=0.1, gap=2.5)), seen, 1)
    probabilities = result.probabilities[:, 0]
    for low, high in [(0, 0.1), (0.1, 0.5), (0.5, 1)]:
        own = (low <= probabilities) & (probabilities < high)
        assert has[own].mean() == pytest.approx(probabilities[own].mean(), abs=0.04)
    assert has[result.findings[:, 0] == PRESENT].mean() > 0.92


def test_a_finding_that_is_not_known_counts_nowhere():
    seen = scanned("multi-label", 300, 1, 0)
    some = replace(seen, truths=[*seen.truths[:200], *["{}"] * 100], cases=())
    first = Observations(
        seen.cohort, seen.result.of_images(slice(200)), seen.truths[:200], seen.groups[:200]
    )
    assert fitted(some).calibration.cuts == fitted(first).calibration.cuts
    with pytest.raises(InvalidInput, match="--balanced"):
        fitted(seen, balanced=True)


def test_a_cases_truth_is_its_worst():
    truth = KINDS["multi-label"].case_truth(
        ['{"a": 0, "b": 0, "c": 0}', '{"a": 1, "c": 0}'], "", ""
    )
    assert truth == '{"c": 0, "a": 1}'
    assert KINDS["single-label"].case_truth(["good", "ill", "good"], "good", "Good") == "ill"


def test_students_quantiles():
    assert [student_quantile(0.025, n) for n in (2, 9)] == pytest.approx([4.303, 2.262], abs=0.005)
