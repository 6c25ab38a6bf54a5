from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from coinfer.core.answers import Answer
from coinfer.core.decisions import CLEARED, SURE, UNKNOWN, UNSURE, Missing
from coinfer.decisions.appearance import appearance
from coinfer.decisions.balancing import Balancing
from coinfer.decisions.calibration import Aims, Calibrations
from coinfer.decisions.conformal import calibrate
from coinfer.decisions.observations import Observations, check_enough, group_shortage, images_needed
from coinfer.errors import BadFormat, InvalidInput
from coinfer.evaluation.metrics import Reliability, referral_curve
from coinfer.strategies import REVISION, Cohort
from coinfer.strategies.voting.fitting import fit
from coinfer.strategies.voting.learned import Examples, Validation, from_bytes, to_bytes
from coinfer.tasks.combiner import Combiner
from coinfer.tasks.definitions import Definition
from coinfer.tasks.rule_store import RuleStore
from tests.cohorts import client

LABELS = "abcd"
SITE, OTHER = (client(name, LABELS, [100] * 4) for name in ("site", "other"))
COHORT = Cohort([SITE])


def draw(images, seed, sharpness=1.0, signal=2.0, priors=(0.25,) * 4):
    """True classes, and an answer that is calibrated if `sharpness` is 1."""
    random = np.random.default_rng(seed)
    targets = random.choice(4, images, p=priors)
    features = random.normal(size=(images, 4)) + signal * np.eye(4)[targets]
    probabilities = softmax(sharpness * (signal * features + np.log(priors)), axis=1)
    return targets, Answer(probabilities.astype("f4"), random.beta(5, 2, images).astype("f4"))


class Store(RuleStore):
    def __init__(self, state, normal=""):
        super().__init__(state)
        self.normal, combiner = normal, Combiner(self, Definition(normal=normal))
        self.combine, self.calibration = combiner.combine, combiner.calibration


def observed(store, targets, answer, rule="average", pixels=None, groups=None, cohort=COHORT):
    raw = store.combine(rule, cohort, [answer], calibrated=False)
    raw = replace(raw, appearance=None if pixels is None else appearance(pixels))
    groups = np.arange(len(targets)) if groups is None else groups
    return Observations(cohort, raw, [(LABELS + "?")[target] for target in targets], groups)


def fitted(store, targets, answer, error=0.05, per_class=False, rule="average", pixels=None, **own):
    seen = observed(store, targets, answer, rule, pixels, own.pop("groups", None))
    check_enough(COHORT, seen.targets, error, per_class)
    aims = Aims(error=error, normal=store.normal, balanced=own.pop("balanced", False))
    calibration = calibrate(seen, aims).calibration.model_copy(update=own)
    store.install_calibration(Calibrations(rule, (calibration,)).to_bytes())
    return calibration


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


@pytest.mark.parametrize("sharpness", [0.2, 1, 4])
def test_probabilities_come_to_mean_what_they_say_and_no_label_changes(store, sharpness):
    temperature = fitted(store, *draw(2000, 0, sharpness)).temperature
    assert temperature == pytest.approx(sharpness, rel=0.1)
    targets, answer = draw(5000, 1, sharpness)
    probabilities = store.combine("average", COHORT, [answer]).probabilities
    assert (probabilities.argmax(1) == answer.probabilities.argmax(1)).all()
    assert Reliability.of(probabilities.max(1), probabilities.argmax(1) == targets).error < 0.025


@pytest.mark.parametrize(("images", "error"), [(19, 0.05), (200, 0.05), (200, 0.01), (100, 0.1)])
def test_each_class_has_its_stated_coverage_on_average_and_few_real_images_are_unknown(
    store, images, error
):
    targets, answer = draw(2000, 99)
    coverage, stated, unknown = [], [], []
    for seed in range(25):
        stated.append(fitted(store, *draw(images, seed), error).levels["a"])
        result = store.combine("average", COHORT, [answer])
        coverage.append(result.candidates[targets == 0, 0].mean())
        unknown.append(np.mean(result.decisions == UNKNOWN))
        sizes = result.candidates.sum(1)
        assert (sizes[result.decisions == SURE] == 1).all()
        assert result.candidates[np.arange(2000), answer.probabilities.argmax(1)].all()
    assert -0.015 < np.mean(coverage) - np.mean(stated) < 0.03 or images == 19
    assert np.mean(coverage) > np.mean(stated) - 0.03
    assert np.mean(unknown) < 0.04


@pytest.mark.parametrize(("signal", "error"), [(1, 0.05), (2, 0.05), (2, 0.02), (1.5, 0.1)])
def test_sure_is_right_as_often_as_promised(store, signal, error):
    targets, answer = draw(4000, 99, signal=signal, priors=(0.1, 0.1, 0.2, 0.6))
    wrong = sure = 0
    for seed in range(15):
        fitted(store, *draw(400, seed, signal=signal, priors=(0.1, 0.1, 0.2, 0.6)), error)
        result = store.combine("average", COHORT, [answer])
        is_sure = result.decisions == SURE
        sure += is_sure.sum()
        wrong += (result.probabilities.argmax(1) != targets)[is_sure].sum()
    assert 0 < wrong <= 1.2 * error * sure


def decisions_by_label(store, answer, cohort=COHORT):
    result = store.combine("average", cohort, [answer])
    labels = result.probabilities.argmax(1)
    return {LABELS[n]: set(result.decisions[labels == n].tolist()) for n in set(labels)}


def test_a_class_with_no_calibration_image_is_never_sure_and_is_named(store):
    targets, answer = draw(400, 0, signal=4)
    fitted(store, targets[targets != 3], answer.of_images(targets != 3))
    assert store.calibration("average", COHORT).never_sure == {
        "d": "the calibration has no image of it"
    }
    seen = decisions_by_label(store, draw(400, 1, signal=4)[1])
    assert [SURE in seen[label] for label in LABELS] == [True, True, True, False]


def test_images_of_a_class_that_nobody_holds_count_against_the_class_they_are_taken_for(store):
    targets, answer = draw(800, 0, signal=4)
    targets[np.flatnonzero(targets == 0)[::2]] = -1
    calibration = fitted(store, targets, answer)
    assert (calibration.images, list(calibration.never_sure)) == (800, ["a"])
    seen = decisions_by_label(store, draw(400, 1, signal=4)[1])
    assert [SURE in seen[label] for label in LABELS] == [False, True, True, True]


def test_one_class_is_no_choice(store):
    cohort = Cohort([client("site", LABELS, [100, 0, 0, 0])])
    certain = Answer(np.eye(4, dtype="f4")[[0] * 50], np.ones(50, "f4"))
    fit = calibrate(observed(store, [0] * 50, certain, cohort=cohort), Aims(error=0.05))
    store.install_calibration(Calibrations("average", (fit.calibration,)).to_bytes())
    assert decisions_by_label(store, certain, cohort) == {"a": {UNSURE}}
    assert store.calibration("average", cohort).never_sure == {
        "a": "the clients hold no other class"
    }


def test_new_patients_are_known_though_each_calibrates_with_five_like_images(store):
    random = np.random.default_rng(0)
    patients = random.integers(40, 220, (160, 4, 4, 3)).repeat(5, 0)
    pixels = (patients + random.integers(-2, 3, patients.shape)).astype(np.uint8)
    pixels = pixels.repeat(8, 1).repeat(8, 2)
    targets, answer = draw(800, 0)
    old, new = slice(400), slice(400, None)
    fitted(
        store, targets[old], answer.of_images(old), pixels=pixels[old], groups=np.arange(400) // 5
    )
    result = store.combine(
        "average", COHORT, [answer.of_images(new)], appearance=lambda: appearance(pixels[new])
    )
    assert np.mean(result.decisions == UNKNOWN) <= 0.06


def test_too_few_groups_for_the_promise_are_named(store):
    targets, answer = draw(200, 0)

    def shortage(group_size, error=0.05):
        groups = np.arange(200) // group_size
        seen = observed(store, targets, answer, groups=groups)
        return group_shortage(seen, Aims(error=error))

    assert not shortage(2)
    assert "only 10 groups" in shortage(20)
    assert "needs 99" in shortage(5, 0.01)


CHANGES = {
    "a defence": replace(SITE, defence="--label-only"),
    "another model": replace(SITE, model=replace(SITE.model, model_id="other")),
    "an alias that moved": replace(SITE, model=replace(SITE.model, merging="other")),
}


@pytest.mark.parametrize("change", [*CHANGES, "a revision"])
def test_whatever_changes_an_answer_ends_sure(store, change):
    targets, answer = draw(200, 0, signal=4)
    fitted(store, targets, answer, revision=REVISION - (change == "a revision"))
    cohort = Cohort([CHANGES.get(change, SITE)])
    assert store.calibration("average", cohort).state == "stale"
    assert SURE not in store.combine("average", cohort, [answer]).decisions


@pytest.mark.parametrize("change", [*CHANGES, "a revision"])
def test_whatever_changes_an_answer_ends_a_fitted_rule(change):
    targets, answer = draw(40, 0)
    rule = fit(Examples(COHORT.votes([answer]), tuple(LABELS[t] for t in targets)))
    assert not from_bytes(to_bytes(rule)).why_unusable(COHORT)
    stored = to_bytes(replace(rule, revision=REVISION - (change == "a revision")))
    assert "another" in from_bytes(stored).why_unusable(Cohort([CHANGES.get(change, SITE)]))


def test_whoever_does_not_answer_is_named_with_the_classes_that_only_they_hold(store):
    others = [client(f"other-{n}", "de", [50, 50]) for n in range(7)]
    everyone, (targets, answer) = Cohort([SITE, *others]), draw(200, 0, signal=4)
    cuts = dict.fromkeys("abcde", 0.5)
    fitted(store, targets, answer, clients=everyone.identity, cuts=cuts)
    gone = Missing(tuple(other.name for other in others), ("e",))
    assert store.missing(COHORT) == gone
    assert not store.missing(everyone)
    for rule in ("average", "blend"):
        assert store.combine(rule, everyone, [answer, *[None] * 7]).missing == gone
    assert SURE not in store.combine("average", COHORT, [answer]).decisions
    fitted(store, targets, answer)
    assert not store.missing(COHORT)


RARE = 0.02, 0.08, 0.1, 0.8


def test_a_rare_class_is_covered_by_a_cut_of_its_own(store):
    fitted(store, *draw(8000, 0, priors=RARE))
    targets, answer = draw(20_000, 1, priors=RARE)
    assert store.combine("average", COHORT, [answer]).candidates[targets == 0, 0].mean() > 0.91


def test_balancing_finds_the_rare_classes_and_keeps_their_coverage(store):
    targets, answer = draw(10_000, 1, priors=RARE)

    def recalls(balanced):
        fitted(store, *draw(3000, 0, priors=RARE), balanced=balanced)
        result = store.combine("average", COHORT, [answer])
        assert min(result.candidates[targets == n, n].mean() for n in range(4)) > 0.88
        return [np.mean(result.probabilities[targets == n].argmax(1) == n) for n in range(4)]

    assert (min(recalls(False)) < 0.55, min(recalls(True)) > 0.72) == (True, True)


@pytest.mark.parametrize("balanced", [False, True])
def test_the_flag_misses_as_few_as_asked_and_a_flagged_image_is_not_called_normal(
    tmp_path, balanced
):
    store, (targets, answer), missed = Store(tmp_path, "D"), draw(4000, 99, priors=RARE), []
    for seed in range(10):
        fitted(store, *draw(600, seed, priors=RARE), balanced=balanced)
        result = store.combine("average", COHORT, [answer])
        labels, is_cleared = np.array(result.label_names()), result.flags == CLEARED
        assert (is_cleared == (labels == "d")).all()
        assert [names[0] for names in result.candidate_names()] == labels.tolist()
        assert not is_cleared[result.decisions == UNKNOWN].any()
        assert (labels == np.array([*LABELS])[result.probabilities.argmax(1)])[
            result.decisions == SURE
        ].all()
        assert is_cleared[targets == 3].mean() > 0.4
        missed.append(is_cleared[targets != 3].mean())
    assert 0.02 < np.mean(missed) < 0.055


def test_a_stale_calibration_clears_nothing_and_neither_does_one_with_no_cut_for_the_flag(tmp_path):
    targets, answer = draw(400, 0, signal=4)
    fitted(Store(tmp_path), targets, answer)
    result = (store := Store(tmp_path, "d")).combine("average", COHORT, [answer])
    assert (all(result.flagged()), store.calibration("average", COHORT).flag_level) == (True, 0)
    fitted(store, targets, answer)
    stale = store.combine("average", Cohort([SITE, OTHER]), [answer, answer])
    assert (all(stale.flagged()), "d" in stale.label_names()) == (True, True)
    assert Store(tmp_path).combine("average", COHORT, [answer]).flagged() is None


def test_where_every_label_is_right_a_doubtful_image_is_still_unsure(store):
    fitted(store, *draw(200, 0, sharpness=0.1, signal=7))
    _, answer = draw(500, 1, sharpness=0.1, signal=7)
    assert np.mean(store.combine("average", COHORT, [answer]).decisions == UNSURE) < 0.02
    torn = Answer(np.array([[0.49, 0.51, 0, 0]], "f4"), np.ones(1, "f4"))
    result = store.combine("average", COHORT, [torn])
    assert result.probabilities.max() < 0.6
    assert result.candidates.tolist() == [[True, True, False, False]]


def test_too_few_images_are_refused_with_the_number_needed(store):
    assert [images_needed(error) for error in (0.1, 0.05, 0.03, 0.01)] == [9, 19, 33, 99]
    with pytest.raises(InvalidInput, match=r"at least 99 images .* there are 98"):
        fitted(store, *draw(98, 0), 0.01)
    with pytest.raises(InvalidInput, match=r"at least 19 images of each class, and 'a' has \d;"):
        fitted(store, *draw(200, 0, priors=(0.02, 0.3, 0.34, 0.34)), per_class=True)


@pytest.mark.parametrize("size", [32, 96])
def test_blank_and_noise_frames_are_unknown_however_sure_the_clients_are(store, size):
    random = np.random.default_rng(0)
    coarse = random.integers(60, 200, (300, 4, 4, 1), np.uint8).repeat(3, 3)
    real = coarse.repeat(size // 4, 1).repeat(size // 4, 2)
    fitted(store, *draw(200, 0), pixels=real[:200])
    shape = 1, size, size, 3
    frames = [np.zeros(shape), np.full(shape, 255), random.integers(0, 256, shape), real[200:]]
    pixels = np.concatenate(frames).astype(np.uint8)
    sure = Answer(np.eye(4, dtype="f4")[np.zeros(len(pixels), int)], np.ones(len(pixels), "f4"))
    result = store.combine("average", COHORT, [sure], appearance=lambda: appearance(pixels))
    assert (result.decisions[:3] == UNKNOWN).all()
    assert np.mean(result.decisions[3:] == UNKNOWN) <= 0.05


def test_a_calibration_serves_its_own_rule_and_says_when_it_is_stale(store):
    targets, answer = draw(100, 0, sharpness=3)
    fitted(store, targets, answer, rule="auto")
    assert store.combine("auto", COHORT, [answer]).calibration == "current"
    named = store.combine("blend", COHORT, [answer])
    assert (named.calibration, named.decisions) == ("none", None)

    both = Cohort([SITE, OTHER])
    joined = store.combine("auto", both, [answer, answer])
    assert joined.calibration == "stale"
    assert joined.decisions is not None
    assert store.calibration("auto", both).reason == "other is new"
    assert store.calibration("auto", Cohort([client("site", "ABCD", [9] * 4)])).state == "current"
    assert store.calibration("auto", Cohort([client("site", "xy", [9, 9])])).state == "none"

    fitted(store, targets, answer, rule="auto", clients=both.identity)
    assert store.combine("auto", both, [answer, answer]).calibration == "current"
    assert store.combine("auto", both, [answer, None]).calibration == "stale"
    assert store.calibration("auto", COHORT).reason == "other is missing"

    store.remove_calibration("auto")
    fitted(store, targets, answer, rule="auto", basis="evidence")
    other_rule = store.combine("auto", COHORT, [answer])
    assert (other_rule.calibration, other_rule.decisions) == ("stale", None)


def test_a_new_fit_ends_the_calibrations_of_the_fit_before(store):
    targets, answer = draw(100, 0)
    fitted(store, targets, answer, rule="auto")
    fitted(store, targets, answer, 0.1, rule="auto", basis="learned")
    rule = fit(Examples(COHORT.votes([answer]), tuple(LABELS[t] for t in targets)))
    store.install(to_bytes(replace(rule, validation=Validation(1, 0, True))))
    assert "stood for `blend`" in store.calibration("auto", COHORT).reason


def test_an_automatic_calibration_never_costs_the_operator_theirs(store):
    fitted(store, *draw(100, 0), 0.1)
    fitted(store, *draw(100, 0), automatic=True, clients={"other": "1"})
    assert store.calibration("average", COHORT).error == 0.1
    store.remove_calibration("average", lambda each: each.automatic)
    assert store.calibration("average", COHORT).state == "current"


@pytest.mark.parametrize(
    "content", [b"", b"[]", b'{"format_version": 1}', b'{"format_version": 9}']
)
def test_a_file_that_cannot_be_read_is_refused_or_reported_and_kept(store, tmp_path, content):
    with pytest.raises(BadFormat):
        store.install_calibration(content)
    fitted(store, *draw(100, 0))
    (path := tmp_path / "rules" / "average" / "calibration.json").write_bytes(content)
    (restarted := Store(tmp_path)).reload()
    assert str(path) in restarted.calibration("average", COHORT).reason
    with pytest.raises(BadFormat, match="not replaced"):
        fitted(restarted, *draw(100, 0))
    restarted.remove_calibration("average", lambda each: each.automatic)
    assert path.read_bytes() == content
    restarted.remove_calibration("average")
    fitted(restarted, *draw(100, 0))


def test_the_calibration_error_and_the_referral_curve_of_a_worked_example():
    probability, right = np.array([0.9, 0.9, 0.62, 0.62]), np.array([1, 1, 1, 0], bool)
    assert Reliability.of(probability, right).error == pytest.approx(0.11)
    referred, accuracy = referral_curve(probability, right)
    assert (referred.tolist(), accuracy.tolist()) == ([0, 0.25, 0.5, 0.75], [0.75, 1, 1, 1])


def test_the_stated_coverage_holds_for_answers_that_are_labels_alone(store):
    def label_only(targets, answer):
        return targets, Answer(
            np.eye(4, dtype="f4")[answer.probabilities.argmax(1)], answer.confidence
        )

    fitted(store, *label_only(*draw(400, 0)))
    targets, answer = label_only(*draw(400, 1))
    assert store.combine("average", COHORT, [answer]).candidates[np.arange(400), targets].all()


def test_with_many_classes_balancing_is_a_shift_for_each():
    random, names = np.random.default_rng(0), [f"{number:02}" for number in range(30)]
    priors = np.geomspace(1, 30, 30)
    targets = random.choice(30, 6000, p=priors / priors.sum())
    logits = 2 * (random.normal(size=(6000, 30)) + 2 * np.eye(30)[targets]) + np.log(priors)
    balancing = Balancing.fit(
        Cohort([client("site", names, [9] * 30)]), softmax(logits, 1), targets
    )
    assert np.std(balancing.coefficients[0] + np.log(priors)) < 0.2
