"""Audits of heads on an encoder: the Gram matrix, refits on folds, and references."""

import shutil

import numpy as np
import pytest

from coinfer.audit.home import HomeAudit
from coinfer.audit.refits import Refits, fold_count
from coinfer.audit.settings import AuditSettings
from coinfer.audit.verdicts import judge
from coinfer.core.arrays import no_pixels, unit_length
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.datasets.source import Dataset
from coinfer.errors import InvalidInput
from coinfer.images.decoding import encode_png
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.manifest import read_manifest
from coinfer.privacy.defences import Defence
from coinfer.strategies.ridge.head import RidgeHead
from tests.encoders import pixel_encoder


def noise_folder(folder, images):
    random = np.random.default_rng(0)
    for number in range(images):
        (place := folder / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        (place / f"{number}.png").write_bytes(encode_png(random.integers(0, 256, (8, 8, 3), "u1")))
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    pixel_encoder(folder / "encoder")
    noise_folder(folder / "data", 200)
    return folder


def fit(home, state, data="data", hold_out=0.2, **options):
    source = open_source(str(home / data))
    settings = Training(encoder=str(home / "encoder"), **options)
    job = make_job(source, settings, OwnData(HoldOut(hold_out=hold_out)), state=state)
    train_model(job, state / "models" / "site", source.spec, source.fingerprint())
    return state / "models" / "site"


def audit(model, references=0, **defence):
    return HomeAudit("site", model, None, AuditSettings(), Defence(**defence), references).run()


def test_a_site_of_200_images_gets_a_verdict_and_its_gram_matrix_leaks(home, tmp_path, caplog):
    model = fit(home, tmp_path, recipe="ridge", epsilon=float("inf"))
    caplog.clear(), caplog.set_level("INFO")
    report = audit(model, references=2)
    folds = round(200 / len(read_manifest(model).held_out))
    assert (report.verdict, report.folds, report.members) == ("leaks", folds, 200)
    assert report.attacks["moment"].auc == 1
    assert report.attacks["moment-lira"].auc > 0.95
    assert "--epsilon" in report.advice[0]
    assert "encoding" not in caplog.text
    with pytest.raises(InvalidInput, match="added up"):
        audit(model, label_only=True)


def test_with_enough_held_out_the_served_gram_matrix_is_attacked(home, tmp_path):
    noise_folder(home / "more", 300)
    report = audit(fit(home, tmp_path, "more", 0.45, recipe="ridge", epsilon=float("inf")))
    assert (report.verdict, report.folds, report.attacks["moment"].auc) == ("leaks", 0, 1)


def test_noise_closes_the_leak_and_the_report_says_that_it_is_outside_the_guarantee(home, tmp_path):
    report = audit(fit(home, tmp_path, recipe="ridge", epsilon=0.1))
    assert (report.verdict, report.classes) == ("no leak found", [])
    assert "outside its guarantee" in report.notes[-1]


def test_backbone_is_refitted_under_the_sites_defence_with_copies_in_one_fold(home, tmp_path):
    shutil.copytree(home / "data", home / "copied")
    for path in list((home / "copied").glob("*/*.png")):
        shutil.copy(path, f"{path}-copy.png")
    model = fit(home, tmp_path, "copied", recipe="backbone")
    bare, defended = audit(model), audit(model, label_only=True)
    assert (bare.verdict, bare.members, "moment" in bare.attacks) == ("leaks", 200, False)
    assert bare.attacks["evidence"].auc > 0.8
    assert defended.attacks["confidence"].auc == 0.5


@pytest.mark.parametrize("folds", [5, 10])
def test_refits_that_know_nothing_of_their_images_raise_no_false_alarm(folds):
    """Each leans its own way on all images, as under noise, and that is no sign of membership."""

    class Blind(RidgeHead):
        @classmethod
        def fit(cls, features, targets, labels):
            other = unit_length(random.normal(size=features.shape))
            return super().fit(other, targets, labels)

    random, rows, verdicts = np.random.default_rng(0), np.arange(120), []
    for _ in range(5):
        features = unit_length(random.normal(2, size=(120, 16)))
        images = Dataset(no_pixels(120), rows % 3, ("a", "b", "c"), rows, features)
        observed, _ = Refits(Blind, Training(), images).on_folds(rows, rows, folds, 2500, Defence())
        verdicts.append(judge(observed, images.labels, 0.01).verdict)
    assert set(verdicts) == {"no leak found"}


def test_a_refit_has_about_as_many_images_as_the_model():
    assert [fold_count(160, n) for n in (0, 1, 40, 160, 1000)] == [10, 10, 5, 2, 2]
