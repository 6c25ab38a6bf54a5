import numpy as np
import pytest

from coinfer.core.answers import Answer
from coinfer.core.spec import Scale
from coinfer.errors import Unavailable
from coinfer.strategies import Cohort, rule_table
from coinfer.strategies.voting.fitting import fit, fit_and_validate
from coinfer.strategies.voting.learned import Examples, from_bytes, to_bytes
from tests.cohorts import client


def examples(said, truths):
    """Two clients that both say `said`, over the classes a, b and c."""
    answer = Answer(0.1 + 0.7 * np.eye(3)[["abc".index(s) for s in said]], np.ones(len(said)))
    cohort = Cohort([client(name, "abc", (9, 9, 9), Scale("own", 3)) for name in "xy"])
    return Examples(cohort.votes([answer, answer]), tuple(truths))


@pytest.mark.parametrize(("mended", "used"), [(4, "blend"), (12, "learned")])
def test_auto_takes_the_rule_only_for_a_gain_beyond_noise(mended, used):
    given = examples("a" * 15 + "b" * 15 + "c" * mended, "a" * 15 + "b" * 15 + "a" * mended)
    rule, validation, _ = fit_and_validate(given)
    assert validation.accuracy > validation.rival_accuracy
    assert rule_table(from_bytes(to_bytes(rule)))["auto"](given.votes).rule == used


def test_cross_validation_keeps_a_patient_in_one_fold():
    said = "a" * 15 + "b" * 15 + "c" * 12
    # The first image has a class that nobody knows, and one patient has all of class c.
    given, patients = examples("a" + said, "z" + said), np.minimum(np.arange(43), 31)
    _, validation, _ = fit_and_validate(given, groups=patients)
    assert validation.accuracy == pytest.approx(30 / 42)


@pytest.mark.parametrize("truths", ["bca", "cbc", "bbb"])
def test_it_learns_the_classes_that_it_is_shown_however_few(truths):
    given = examples("abc" * 8, truths * 8)
    rule = from_bytes(to_bytes(fit(given)))
    assert "".join("abc"[best] for best in rule(given.votes).probabilities.argmax(1)) == truths * 8
    assert rule.examples.votes.cohort.models[0].scale == Scale("own", 3)
    with pytest.raises(Unavailable, match="stale: y is missing"):
        rule(given.votes.of_clients([0]))
