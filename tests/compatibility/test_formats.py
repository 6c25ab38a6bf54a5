"""What an earlier release stored still opens. A sample is never regenerated: add the next one."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import coinfer
from coinfer.accounts import journal, keys
from coinfer.accounts.usage import count_usage
from coinfer.accounts.users import User
from coinfer.core import audits
from coinfer.core.results import Result
from coinfer.datasets import sides
from coinfer.datasets.holdout import OwnData
from coinfer.decisions import admissions, calibration, calibration_set, counts, verdicts
from coinfer.decisions.appearance import appearance
from coinfer.decisions.class_counts import JudgedClasses
from coinfer.decisions.decider import Decider
from coinfer.errors import BadFormat
from coinfer.evaluation import validation_tables
from coinfer.learning.history import History
from coinfer.models import encoder_folder, exported, kept, manifest
from coinfer.models.encoder import Encoder
from coinfer.models.runtime import Model
from coinfer.privacy import ledger
from coinfer.strategies import Cohort
from coinfer.strategies.ridge.folding import folded
from coinfer.strategies.voting import learned
from coinfer.tasks import artifacts, folders, snapshot
from coinfer_auditor.store import AuditStore
from coinfer_lab import cells
from tests.cohorts import client
from tests.colours import png
from tests.findings import picture

SAMPLES = Path(__file__).parent / "samples"


def samples(kind):
    return pytest.mark.parametrize(
        "sample", sorted(SAMPLES.glob(f"{kind}-*")), ids=lambda p: p.name
    )


@pytest.mark.parametrize(
    ("kind", "module"),
    [
        ("model", manifest),
        ("encoder", encoder_folder),
        ("rule", learned),
        ("audit", audits),
        ("result", cells),
        ("ledger", ledger),
        ("sides", sides),
        ("keys", keys),
        ("set", calibration_set),
        ("admissions", admissions),
        ("verdicts", verdicts),
        ("heir", folders),
        ("installed", artifacts),
        ("record", journal),
        ("calibration", calibration),
        ("snapshot", snapshot),
        ("promotion", snapshot),
        ("export", exported),
        ("kept", kept),
        ("counts", counts),
    ],
)
def test_every_format_version_has_a_sample(kind, module):
    versions = {int(path.stem.partition("-")[2]) for path in SAMPLES.glob(f"{kind}-*")}
    assert versions == set(range(1, module.FORMAT_VERSION + 1))


def test_an_encoder_and_a_model_on_it_answer_and_keep_their_ids():
    encoder, model = Encoder(SAMPLES / "encoder-1"), Model(SAMPLES / "model-2")
    features = encoder.encode(np.full((1, 32, 32, 3), (255, 0, 0), np.uint8))
    np.testing.assert_allclose(model.answer(features).evidence, [[-9.69, -0.6]], atol=0.01)
    assert (model.spec.encoder, model.model_id) == (encoder.digest, "f82524ec45010cb1")


def test_a_head_whose_penalty_follows_its_images_answers_and_keeps_its_id():
    model = Model(SAMPLES / "model-3")
    answer = model.answer(np.full((1, 32, 32, 3), (255, 0, 0), np.uint8))
    np.testing.assert_allclose(answer.evidence, [[-9.63, -0.87]], atol=0.01)
    assert (model.spec.revision, model.model_id) == (1, "3efb1d2cc8a0985a")


def test_features_are_folded_as_stored_heads_were():
    assert folded(np.arange(2304.0)[None])[0, [0, 1, 767]].tolist() == [2304.0, -2305.0, -1535.0]


def test_a_model_answers_and_keeps_its_id():
    model = Model(SAMPLES / "model-1")
    answer = model.answer(np.full((1, 32, 32, 3), (255, 0, 0), np.uint8))
    assert model.manifest.labels == ("red", "green")
    np.testing.assert_allclose(answer.evidence, [[0, -8]], atol=1e-4)
    # A fitted rule knows its clients by this.
    assert model.model_id == "4fc21f5b5d56cee0"


@samples("rule")
def test_a_fitted_rule_answers(sample):
    loaded = learned.from_bytes(sample.read_bytes())
    votes, targets = loaded.examples.known()
    assert (loaded(votes).probabilities.argmax(1) == targets).all()


@samples("keys")
def test_a_key_holds_and_a_revoked_one_does_not(sample):
    tasks = None if sample.stem == "keys-1" else ("skin",)
    assert keys.read_users(sample) == {keys.digest(b"sample"): User("ann", "analyst", 1000, tasks)}


@samples("record")
def test_a_gateways_line_and_a_sites_are_counted(sample):
    rows = [list(row.values()) for row in count_usage([sample], ["client", "user"])]
    assert rows == [["north", "ann", 1, 2, 0], ["south", "ann", 1, 1, 0]]


@samples("audit")
def test_an_audit_opens(sample, tmp_path):
    stored = json.loads(sample.read_text())
    shutil.copy(sample, tmp_path / f"{stored['id']}.json")
    store = AuditStore(tmp_path, keep=1)
    report = store.get(stored["id"]).report
    assert store.audits[stored["id"]].models == stored["report"]["models"]
    assert report.verdict == stored["report"]["verdict"]
    assert report.attacks["loss"].auc == stored["report"]["attacks"]["loss"]["auc"]


@samples("result")
def test_an_experiments_result_is_found_again(sample, tmp_path):
    shutil.copy(sample, tmp_path / "a-sample-0667fa4036b5.json")
    cell = cells.Cell("A sample", {"seed": 0, "shards": 5}, compute=None)
    assert cell.result(tmp_path) == {"accuracy": [0.5, 0.75]}


@samples("ledger")
def test_a_ledger_keeps_its_spends(sample):
    assert [spend.epsilon for spend in ledger.read_spends(sample)] == [4, 0.5]


@samples("sides")
def test_a_record_of_sides_keeps_its_images(sample, tmp_path):
    (tmp_path / "sides").mkdir()
    shutil.copy(sample, tmp_path / "sides" / "f82524ec45010cb1.json")
    found = sides.find_sides("f82524ec45010cb1", tmp_path)
    assert (found.trained_on, found.held_out) == ({"0123456789abcdef"}, {"fedcba9876543210"})


@samples("approved")
def test_a_site_knows_the_encoder_that_it_approved(sample, tmp_path):
    (tmp_path / "encoders").mkdir()
    shutil.copy(sample, tmp_path / "encoders" / "approved.json")
    assert History(tmp_path, OwnData(), "digits").encoders() == ["a" * 64]


def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path, caplog):
    def newer(content):
        return json.dumps(json.loads(content) | {"format_version": 99}).encode()

    arrays = safetensors.numpy.load_file(SAMPLES / "rule-1.safetensors")
    arrays["description"] = np.frombuffer(newer(arrays["description"].tobytes()), np.uint8)
    with pytest.raises(BadFormat, match="upgrade coinfer"):
        learned.from_bytes(safetensors.numpy.save(arrays))
    file = tmp_path / "newer.json"
    file.write_bytes(newer((SAMPLES / "result-1.json").read_bytes()))
    with pytest.raises(BadFormat, match="upgrade coinfer"):
        cells.read_json(file)
    file.write_bytes(content := newer((SAMPLES / "audit-1.json").read_bytes()))
    assert not AuditStore(tmp_path, keep=1).audits
    assert "upgrade coinfer" in caplog.text
    assert file.read_bytes() == content


@samples("calibration")
def test_a_calibration_decides_as_it_did(sample):
    (stored,) = calibration.Calibrations.from_bytes(sample.read_bytes()).every
    raw = np.array([[0.99, 0.01], [0.5, 0.5], [0.99, 0.01], [0.99, 0.01]], np.float32)
    pixels = np.full((4, 32, 32, 3), 100, np.uint8)
    pixels[3, ::2] = 255
    result = Result("average", ["green", "red"], raw, np.array([0.9, 0.9, 0.01, 0.9]))
    decide = Decider(stored, Cohort([client("a", ["green", "red"], [9, 9])]))
    assert decide(replace(result, appearance=appearance(pixels))).decisions.tolist() == [1, 2, 3, 3]


@samples("installed")
def test_the_note_beside_an_artifact_gives_the_time_of_its_install(sample, tmp_path):
    (tmp_path / "file").write_bytes(b"sample")
    shutil.copy(sample, tmp_path / "file.installed")
    file = artifacts.ArtifactFile(tmp_path / "file", "rule", lambda content, _: content)
    assert file.installed.artifact.time == 1798700000000000000


@samples("heir")
def test_the_task_that_took_the_place_of_the_default_one_stays_its_heir(sample, tmp_path):
    shutil.copy(sample, tmp_path / "heir.json")
    assert folders.heir_of_default(tmp_path, ["hands"]) == "skin"


@samples("set")
def test_a_calibration_set_still_knows_its_client_and_that_ones_answers(sample):
    kept, site = (
        calibration_set.CalibrationSet.from_bytes(sample.read_bytes()),
        client("a", "xy", [9, 9]),
    )
    assert (kept.members, list(kept.inputs)) == ({calibration_set.model_key(site)}, ["features"])
    (key,) = calibration_set.answer_keys(Cohort([site]))
    assert kept.answer(key).probabilities.tolist() == [[0.25, 0.75]]


@samples("admissions")
def test_an_admitted_site_stays_admitted(sample):
    key = calibration_set.model_key(client("a", "xy", [9, 9]))
    assert admissions.Admissions.from_bytes(sample.read_bytes()).models == {"a": key}


@samples("verdicts")
def test_a_screened_site_keeps_its_verdict(sample):
    passed, held = verdicts.Verdicts.from_bytes(sample.read_bytes()).models.values()
    assert (passed.objection, passed.rank, passed.compared) == ("", 1, ("x", "y"))
    assert held.objection == "it takes 'x' and 'y' for each other"


@samples("snapshot")
def test_a_snapshot_keeps_its_digest_and_its_export_answers(sample):
    stored, export = (
        snapshot.Snapshot.from_bytes(sample.read_bytes()),
        coinfer.load(SAMPLES / "export-1"),
    )
    assert snapshot.Snapshot.from_bytes(stored.to_bytes()).digest == export.digest
    assert stored.frozen.calibrations_by_rule["auto"].every[0].flag_cut
    assert stored.status.is_validated
    assert stored.digest in validation_tables.page(stored.report)
    answers = export.predict([png("green"), png("red")])
    assert [(each.label, each.flagged) for each in answers] == [("green", False), ("red", True)]


def test_an_export_of_findings_answers_and_its_report_opens():
    export = coinfer.load(SAMPLES / "export-2")
    (case,) = export.predict_cases({1: [picture(), picture("red")]}).values()
    assert (case.label, case.image, case.findings["red"].decision) == ("red", 1, "present")
    assert export.predict(picture()).flagged is False
    report = json.loads((SAMPLES / "export-2" / "report.json").read_text())
    assert export.digest in validation_tables.page(report)


def test_a_promotion_a_kept_model_and_stored_counts_open(tmp_path):
    promotion = snapshot.Promotion.from_bytes((SAMPLES / "promotion-1.json").read_bytes(), "")
    shutil.copy(SAMPLES / "kept-1.json", tmp_path / "note.json")
    assert kept.KeptModel(tmp_path).note().snapshots == (promotion.snapshot,)
    stored = counts.Counts.model_validate_json((SAMPLES / "counts-1.json").read_bytes())
    sheet = counts.Sheet(stored, JudgedClasses.tables("report", 3), np.ones(3, bool))
    assert (sheet.fits(1000), stored.epsilon) == (True, 8)
