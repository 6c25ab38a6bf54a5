"""Audits of a multi-label model, whose answer has a probability for each finding."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from coinfer.audit.attacks import run_attacks
from coinfer.audit.attacks.observed import Observed, References, split_true
from coinfer.audit.disclosure import Disclosure
from coinfer.audit.home import HomeAudit
from coinfer.audit.matching import matched, strata_of
from coinfer.audit.membership import MembershipAudit
from coinfer.audit.oracles import CombinedAnswer, NetworkOracle
from coinfer.audit.page import render
from coinfer.audit.settings import AuditSettings
from coinfer.audit.targets import open_target
from coinfer.audit.verdicts import judge
from coinfer.core.answers import Answer
from coinfer.core.audits import Audit
from coinfer.core.class_list import ClassList
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.datasets.options import DataOptions, join_spec
from coinfer.errors import InvalidInput
from coinfer.images.decoding import encode_png
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.manifest import read_manifest
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from coinfer.strategies.findings.head import answer_of
from tests.encoders import pixel_encoder


def random_marks(random, images, findings, rate=0.25):
    return random.choice(np.int8([1, 0, -1]), (images, findings), p=[rate, 0.9 - rate, 0.1])


def observed(probabilities, marks, references):
    rows = np.arange(len(marks))
    saw = np.array([rows % 2 == 0, rows % 2 == 1])
    known = References(*split_true(references, marks), saw)
    return Observed(Answer(probabilities, np.ones(len(marks))), marks, rows % 3 == 0, None, known)


def test_the_true_label_is_all_known_marks_together():
    probabilities = np.array([[0.8, 0.3, 0.9], [0.4, 0.6, 0.5], [0.1, 0.2, 0.3]])
    true, rest = split_true(probabilities, np.int8([[1, 0, -1], [1, 1, 0], [-1, -1, -1]]))
    assert true == pytest.approx([0.8 * 0.7, 0.4 * 0.6 * 0.5, 1])
    assert rest == pytest.approx(1 - true)


def test_a_slight_leak_is_not_drowned_by_the_number_of_findings():
    random = np.random.default_rng(0)
    marks, is_member = random_marks(random, 1000, 8), np.arange(1000) < 500
    scores = (0.2 + 0.02 * is_member[:, None]) * (marks > 0) + random.normal(0, 0.01, marks.shape)
    attacks = judge(Observed(answer_of(scores), marks, is_member), [], 0.01).attacks
    assert (attacks["loss"].auc > 0.8, "evidence" in attacks) == (True, False)


def test_every_known_mark_counts_and_no_other():
    random = np.random.default_rng(0)
    marks, answers = random_marks(random, 60, 4), random.random((3, 60, 4))
    before = run_attacks(observed(answers[0], marks, answers[1:]))
    names = ["posterior", "loss", "entropy", "label", "lira", "rmia"]
    changed = np.where(marks < 0, 1 - answers, answers)
    after = run_attacks(observed(changed[0], marks, changed[1:]))
    assert all(np.array_equal(before[name], after[name]) for name in names)
    for column in range(4):
        changed = answers[0].copy()
        changed[:, column] = (changed[:, column] + 0.5) % 1
        after = run_attacks(observed(changed, marks, answers[1:]))
        for name in ("posterior", "loss", "entropy", "label", "lira"):
            assert (before[name] != after[name])[marks[:, column] >= 0].all(), name


@pytest.mark.parametrize("findings", [1, 3, 14, 100])
def test_nearly_all_non_members_find_a_member_with_like_findings(findings):
    random = np.random.default_rng(findings)
    marks = random_marks(random, 1000, findings, min(0.25, 1.5 / findings))
    # Held-out images are more often ill.
    is_member = random.random(1000) > np.where((marks > 0).any(1), 0.25, 0.05)
    rows = matched(strata_of(marks), is_member, 1000, random)
    members, others = marks[rows[is_member[rows]]], marks[rows[~is_member[rows]]]
    assert len(members) == len(others) > 0.9 * (~is_member).sum()
    assert (members > 0).sum() == pytest.approx((others > 0).sum(), rel=0.03)
    if findings <= 3:
        assert np.abs((members > 0).sum(0) - (others > 0).sum(0)).max() <= 2


@pytest.mark.parametrize("findings", [3, 14])
def test_answers_that_know_nothing_of_membership_raise_no_false_alarm(findings):
    """Ill images are answered worse and held out more often, which must not pass for a leak."""
    verdicts = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        marks = random_marks(random, 800, findings, 0.8 / findings)
        is_member = random.random(800) > np.where((marks > 0).any(1), 0.4, 0.1)
        answer = answer_of(0.3 * (marks > 0) + random.normal(0, 0.1, marks.shape))
        rows = matched(strata_of(marks), is_member, 800, random)
        seen = Observed(answer.of_images(rows), marks[rows], is_member[rows])
        verdicts.append(judge(seen, list(map(str, range(findings))), 0.01).verdict)
    assert set(verdicts) == {"no leak found"}
    assert judge(Observed(answer, marks, is_member), [], 0.01).verdict == "leaks", "unmatched"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Images of pure noise, so that all that a head learns is by heart. Nobody looks for `mole`."""
    folder, random = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    pixel_encoder(folder / "encoder")
    (folder / "data").mkdir()
    with (folder / "data" / "labels.csv").open("w", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(["file", "scar", "mole", "rash", "cyst"])
        for number, (scar, rash, cyst) in enumerate(random_marks(random, 280, 3)):
            pixels = np.uint8(255) * (random.random((8, 8, 3)) < 0.1)
            (folder / "data" / f"{number}.png").write_bytes(encode_png(pixels))
            sheet.writerow([f"{number}.png", scar, -1, rash, cyst])
    return folder


def fit(home, state, hold_out, epsilon=float("inf")):
    source = open_source(join_spec(str(home / "data"), DataOptions(kind="multi-label")))
    settings = Training(encoder=str(home / "encoder"), recipe="ridge", epsilon=epsilon)
    job = make_job(source, settings, OwnData(HoldOut(hold_out=hold_out)), state=state)
    train_model(job, state / "models" / "site", source.spec, source.fingerprint())
    return state / "models" / "site"


def audit(model, references=0, **defence):
    return HomeAudit("site", model, None, AuditSettings(), Defence(**defence), references).run()


@pytest.mark.slow
@pytest.mark.parametrize(("hold_out", "is_refitted"), [(0.2, True), (0.5, False)])
def test_an_exact_site_leaks_and_noise_lowers_that(home, tmp_path, hold_out, is_refitted):
    exact = audit(fit(home, tmp_path / "exact", hold_out), references=2)
    assert (exact.verdict, bool(exact.folds)) == ("leaks", is_refitted)
    assert exact.attacks["moment"].auc > 0.95
    for name in ("loss", "entropy", "lira", "rmia", "moment-lira"):
        assert (exact.attacks[name].significant, exact.attacks[name].auc > 0.6) == (True, True)
    assert sorted(each.label for each in exact.classes) == ["cyst", "rash", "scar"]
    assert exact.class_exposure is None
    noisy = audit(fit(home, tmp_path / "noisy", hold_out, epsilon=0.1), references=2)
    assert (noisy.attacks.keys(), noisy.classes) == (exact.attacks.keys(), [])
    # A served model's noise cannot be seeded, so the bar is five deviations above chance.
    assert noisy.auc < 0.7 < exact.attacks["loss"].auc


@pytest.fixture(scope="module")
def model(home):
    return fit(home, home / "state", 0.5)


def test_a_defence_is_refused(model):
    with pytest.raises(InvalidInput, match="added up"):
        audit(model, label_only=True)


def test_the_combined_answer_is_read_by_the_names_of_the_sites_findings(model, tmp_path):
    """The list renames one finding and lacks another, and only other sites label `mole`."""
    target, head = open_target("a", model, [read_manifest(model).data], tmp_path), Model(model).head
    seen = []

    def ask(models, pixels, features, progress):
        _, rash, scar = head.answer(features).probabilities.T
        mole = np.random.default_rng(len(seen)).random(len(scar))
        seen.append(answer := Answer(np.column_stack([mole, scar, rash]), np.ones(len(scar))))
        return CombinedAnswer(answer, ("mole", "Cicatrix", "rash"))

    network = NetworkOracle(ask, 0, [target.manifest], encoder=lambda: target.encoder)
    network = replace(network, class_list=ClassList([["mole"], ["Cicatrix", "scar"], ["rash"]]))
    first, second = (MembershipAudit(AuditSettings()).of_network([target], network) for _ in "12")
    assert (first.verdict, first.attacks["loss"].auc > 0.75) == ("leaks", True)
    assert first.attacks["loss"] == second.attacks["loss"]
    assert first.members > 100
    assert {each.label for each in first.classes} == {"Cicatrix", "rash"}
    assert "--epsilon" in first.advice[0]
    assert not any("--label-only" in each or "--epochs" in each for each in first.advice)


@pytest.mark.slow
def test_the_page_to_sign_lists_what_a_multi_label_site_gives(model, tmp_path):
    disclosure = Disclosure(read_manifest(model), Defence(), "members", False, tmp_path)
    page = " ".join(render(Audit.new("site"), audit(model), disclosure).split())
    for words in (
        "which findings it labels",
        "The Gram matrix of its training images",
        "features for each finding, which it hands over",
        "several whitenings",
        "only two sites label a finding",
        "It has no mean",
        "held-out images and cases",
    ):
        assert words in page
    assert not any(words in page for words in ("Its accuracy", "each class", "its class"))
