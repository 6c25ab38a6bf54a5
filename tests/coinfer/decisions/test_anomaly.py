"""The threshold of an anomaly task, its screening, and the rule that pools the banks."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coinfer.core.anomaly_results import AnomalyResult
from coinfer.core.answers import Answer
from coinfer.core.decisions import CLEARED, SURE
from coinfer.core.spec import ClientStatus, ModelSpec
from coinfer.decisions.anomaly.fitting import PROBE
from coinfer.decisions.anomaly.screening import harm
from coinfer.decisions.calibration import Aims
from coinfer.decisions.cases import calibrate
from coinfer.decisions.observations import Observations
from coinfer.errors import InvalidInput
from coinfer.evaluation.calibration_summary import summary_of, sure_lines
from coinfer.strategies import AUTO, Cohort
from coinfer.strategies.patches.bank import variety
from coinfer.strategies.patches.head import PatchesHead
from coinfer.strategies.planning import CohortPlan

AIMS = Aims(error=0.05, miss=0.1, normal="good")


def votes(*distances):
    """Of a site for each [tiles, 16]."""
    model = ModelSpec(("good",), (9,), strategy="patches", patches=16)
    cohort = Cohort([ClientStatus(str(row), model=model) for row in range(len(distances))])
    ones = np.ones(len(distances[0]), "f4")
    return cohort.votes(
        [Answer(ones[:, None], ones, scores=each.astype("f4")) for each in distances]
    )


def parts(good, bad, seed, gap=0.15, truth="crack"):
    distances = np.random.default_rng(seed).normal(0.3, 0.05, (good + bad, 16))
    distances[good:, 5:7] += gap
    return distances, ["good"] * good + [truth] * bad


def seen(distances, truths):
    own = votes(distances)
    return Observations(own.cohort, AUTO(own), truths, np.arange(len(truths)))


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 99))
def test_the_network_answers_as_one_pooled_bank(sizes, seed):
    random = np.random.default_rng(seed)
    banks = [random.integers(96, 160, (size, 8), np.uint8) for size in sizes]
    queries = random.integers(96, 160, (3, 16 * 8), np.uint8)

    def asked(*banks):
        return AUTO(votes(*(PatchesHead(np.ones(1), bank).distances(queries) for bank in banks)))

    together, pooled = asked(*banks), asked(np.vstack(banks))
    assert isinstance(together, AnomalyResult)
    np.testing.assert_array_equal(together.heat, pooled.heat)
    np.testing.assert_array_equal(together.anomaly, pooled.anomaly)
    assert (asked(banks[0]).anomaly >= together.anomaly).all()


def test_a_tiles_variety_is_found_once_for_all_sites_and_is_not_sent():
    codes = np.random.default_rng(0).integers(96, 160, (3, 16 * 8), np.uint8)
    distances = np.ones((3, 16), "f4")
    plan = CohortPlan(votes(distances, distances).cohort, {})
    query = plan.transform({"features": codes})
    assert [list(inputs) for inputs in plan.inputs(query)] == [["features"]] * 2
    first, second = plan.answers([{"distances": distances}] * 2, query)
    assert first.familiarity is second.familiarity
    np.testing.assert_array_equal(first.familiarity, variety(codes, 16))


@pytest.mark.parametrize("bad", [0, 100])
def test_the_threshold_keeps_to_the_error_or_with_bad_parts_to_the_miss(bad):
    test = seen(*parts(3000, 3000, 0)).result
    cleared = [
        calibrate(seen(*parts(100, bad, s)), AIMS).decider(test).flags == CLEARED
        for s in range(1, 30)
    ]
    alarms, misses = 1 - np.mean(cleared, 0)[:3000].mean(), np.mean(cleared, 0)[3000:].mean()
    assert (misses if bad else alarms) == pytest.approx(0.1 if bad else 0.05, abs=0.015)


@pytest.mark.parametrize("bad", [0, 26])
def test_the_like_exposures_of_a_lot_count_once(bad):
    test, rates = seen(*parts(2000, 2000, 0)).result, []
    for seed in range(1, 60):
        exposures = seen(*parts(26, bad, seed)).of_rows(np.arange(26 + bad).repeat(6))
        cleared = (
            calibrate(exposures, Aims(error=0.05, normal="good")).decider(test).flags == CLEARED
        )
        rates.append(cleared[2000:].mean() if bad else 1 - cleared[:2000].mean())
    assert np.mean(rates) < 0.055


def test_a_few_lots_of_unlike_parts_do_not_raise_the_threshold_to_their_oddest():
    alone = seen(*parts(1000, 0, 0))
    fit = calibrate(replace(alone, groups=np.arange(1000) % 5), AIMS)
    assert 0.04 < np.mean(fit.result.flags != CLEARED) <= 0.05


def test_glaring_defects_do_not_raise_the_threshold_and_made_up_ones_set_nothing():
    alone = calibrate(seen(*parts(100, 0, 0)), AIMS)
    for truth in ("crack", PROBE):
        fit = calibrate(seen(*parts(100, 30, 0, gap=1, truth=truth)), AIMS)
        assert fit.calibration.threshold == alone.calibration.threshold
        assert (fit.result.decisions == SURE).any() == (truth != PROBE)


def test_a_site_that_answers_zero_is_found_by_made_up_defects():
    distances, truths = parts(60, 24, 0, gap=0.5, truth=PROBE)
    honest, groups = parts(60, 24, 1, gap=0.5)[0], np.arange(84)
    assert not harm(AUTO, votes(distances), votes(distances, honest), truths, groups)
    for cap in (0, 0.3, np.quantile(AUTO(votes(distances)).anomaly[:60], 0.9)):
        capped = votes(distances, np.full(honest.shape, cap))
        assert PROBE in harm(AUTO, votes(distances), capped, truths, groups)
    with pytest.raises(InvalidInput, match="answers 0"):
        calibrate(seen(0 * distances, truths), AIMS)


def test_cases_of_many_good_images_keep_to_the_error_too():
    cases = (np.arange(4000) // 40).tolist()
    decider = calibrate(replace(seen(*parts(4000, 0, 0)), cases=cases), AIMS).decider
    members = np.arange(40_000).reshape(-1, 40)
    flags = (
        decider.in_case(seen(*parts(40_000, 0, 1)).result, 40).merged(list(members)).result.flags
    )
    assert np.mean(flags != CLEARED) < 0.1


def test_the_weight_goes_to_the_site_that_sets_the_score_and_not_to_the_lowest_floor():
    low, high = np.full((2, 16), 0.70), np.full((2, 16), 0.72)
    low[:, 3], high[:, 3] = (1.0, 0.8), (0.8, 1.0)
    result = AUTO(votes(low, high), True)
    assert [vote.weights.tolist() for vote in result.votes] == [[0, 1], [1, 0]]


def test_good_parts_that_all_tie_at_the_floor_are_cleared_and_calm():
    distances, truths = parts(40, 24, 0, gap=0.5, truth=PROBE)
    floored = np.maximum(distances, 0.6)
    result = calibrate(seen(floored, truths), AIMS).result
    assert ((result.flags == CLEARED) == (np.arange(64) < 40)).all()
    assert result.heat[:40].max() < 0.001 < 1 < result.heat[40:].max(1).min()
    before, groups = votes(floored), np.arange(64)
    assert not harm(AUTO, before, votes(floored, np.maximum(distances, 0.35)), truths, groups)
    assert harm(AUTO, before, votes(floored, np.full(floored.shape, 0.6)), truths, groups)


@pytest.mark.parametrize("bad", [0, 5])
def test_the_summary_gives_the_threshold_and_says_once_why_nothing_is_sure(bad):
    fit = calibrate(own := seen(*parts(40, bad, 0)), AIMS)
    flag, sure = sure_lines(summary_of(fit, own))
    assert flag.startswith(f"A score above {fit.calibration.threshold:.3f} is flagged")
    assert sure == "No answer is `sure`: that needs 19 bad images in the calibration."
