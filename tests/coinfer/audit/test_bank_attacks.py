"""Audits of a bank of patches, whose answer is a distance for each patch."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from coinfer.audit.attacks.distances import NAMES, closeness
from coinfer.audit.attacks.observed import Observed
from coinfer.audit.disclosure import Disclosure
from coinfer.audit.home import HomeAudit
from coinfer.audit.membership import MembershipAudit
from coinfer.audit.page import render
from coinfer.audit.settings import AuditSettings
from coinfer.audit.targets import Unauditable, open_target
from coinfer.audit.verdicts import judge
from coinfer.core.answers import Answer
from coinfer.core.audits import Audit
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.errors import InvalidInput
from coinfer.images.decoding import encode_png
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.manifest import read_manifest, seal
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from tests.encoders import patch_encoder


def test_an_image_is_scored_by_all_its_tiles():
    scores = closeness(np.float32([[0.2, 0.2], [0.3, 0.9]]), floor=0.2)
    assert scores == pytest.approx([0, -0.2, -0.7, 0.5])


@pytest.mark.parametrize("floor", [0, 0.5, 2])
def test_distances_that_know_nothing_of_membership_raise_no_alarm(floor):
    ones, is_member = np.ones((200, 1)), np.arange(200) % 2 == 0
    for seed in range(3):
        random = np.random.default_rng(seed)
        images = [random.random((random.integers(1, 5), 64)).clip(floor) for _ in ones]
        scores = np.array([closeness(distances, floor) for distances in images])
        seen = Observed(Answer(ones, ones[:, 0]), np.zeros(200, int), is_member, closeness=scores)
        assert judge(seen, (), 0.01).verdict == "no leak found"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A bank with no floor. Each lot has two good images of random colours, and a bad one."""
    home, random = tmp_path_factory.mktemp("home"), np.random.default_rng(0)
    (home / "data").mkdir()
    with (home / "data" / "labels.csv").open("w", newline="") as file:
        sheet = csv.writer(file)
        sheet.writerow(["file", "label", "lot"])
        for number in range(180):
            pixels = random.integers(0, 256, (2, 2, 3), np.uint8).repeat(8, 0).repeat(8, 1)
            (home / "data" / f"{number}.png").write_bytes(encode_png(pixels))
            sheet.writerow([f"{number}.png", "good" if number % 3 else "dent", number // 3])
    source, folder = open_source(f"{home / 'data'}?kind=anomaly"), home / "model"
    encoder = patch_encoder(home / "encoder", size=16, grid=2, resolution=16)
    settings = Training(recipe="patches", encoder=str(encoder.path))
    job = make_job(source, settings, OwnData(HoldOut(hold_out=0.5)), state=home)
    manifest = train_model(job, folder, source.spec, source.fingerprint())
    replace(Model(folder).head, floor=0).save(folder)
    seal(folder, manifest)
    return folder


def audit(model, references=0, **defence):
    return HomeAudit("site", model, None, AuditSettings(), Defence(**defence), references).run()


def target_of(model):
    return open_target("site", model, [read_manifest(model).data], model.parent)


def test_a_bank_with_no_floor_leaks_by_its_smallest_distance(bare):
    report = audit(bare)
    assert (report.verdict, list(report.attacks)) == ("leaks", [*NAMES, "logistic"])
    least = report.attacks["least-distance"]
    assert (least.auc, least.significant) == (1, True)
    assert (report.classes, report.class_exposure, report.folds) == ([], None, 0)
    assert "--" not in " ".join(report.advice)


def test_one_good_image_of_each_lot_is_judged(bare):
    target = target_of(bare)
    assert target.source.is_good("train")[target.candidates].all()
    lots = target.source.groups("train")[target.candidates]
    assert len(lots) == len(set(lots)) == 60


def test_two_sides_that_are_both_held_out_raise_no_alarm(bare):
    target = target_of(bare)
    others = target.candidates[~target.is_member(target.candidates)].tolist()
    sides = {"trained_on": tuple(others[::2]), "held_out": tuple(others[1::2])}
    target = replace(target, manifest=target.manifest.model_copy(update=sides))
    report = MembershipAudit(AuditSettings()).of_model(target)
    assert (report.verdict, len(report.attacks)) == ("too little data", 5)


def test_references_and_defences_are_refused(bare):
    with pytest.raises(Unauditable, match="drop --references"):
        audit(bare, references=2)
    for defence in {"label_only": True}, {"answer_top_k": 1}, {"answer_decimals": 2}:
        with pytest.raises(InvalidInput, match="answers with distances"):
            audit(bare, **defence)


@pytest.mark.slow
def test_the_page_to_sign_lists_distances_and_nothing_of_ridge(bare):
    disclosure = Disclosure(read_manifest(bare), Defence(), "users", False, bare.parent)
    page = render(Audit.new("site"), audit(bare), disclosure)
    for words in "distance to the nearest patch", "whatever the floor", "no guarantee", "Signature":
        assert words in page
    assert not any(words in page for words in ("Gram", "accuracy", "pooled head"))
