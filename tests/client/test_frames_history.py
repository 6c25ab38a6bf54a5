"""A site that fitted when only first frames counted keeps its sides and its spends."""

import math
import shutil
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from coinfer.datasets import frames
from coinfer.evaluation.unseen import Seen
from coinfer.models.manifest import read_manifest
from coinfer.privacy.ledger import BudgetSpent
from tests.client.test_history import Site
from tests.scans import dicom, parquet, stack

FILES, FRAMES = 24, 3


FORMS = pytest.mark.parametrize("form", ["DICOM", "TIFF", "Parquet"])


def film_site(folder, form, has_patients=False):
    site, random = Site(folder), np.random.default_rng(0)
    shutil.rmtree(site.data)
    files, labels = [], ["red", "blue"] * (FILES // 2)
    for number in range(FILES):
        film = random.integers(0, 90, (FRAMES, 8, 8, 3), "u1")
        film[..., 2 * (number % 2)] += 150
        patient = f"p{number}" * has_patients
        files.append(stack(film) if form == "TIFF" else dicom(film, "RGB", PatientID=patient))
    if form == "Parquet":
        parquet(site.data / "train.parquet", files, label=labels)
        return site
    for number, (data, label) in enumerate(zip(files, labels, strict=True)):
        (site.data / label).mkdir(parents=True, exist_ok=True)
        (site.data / label / str(number)).write_bytes(data)
    return site


@contextmanager
def first_frames_only(form):
    """Parquet files then had no patients from DICOM, and their fingerprints another name."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "frame_count", lambda image: 1)
        patch.setattr("coinfer.datasets.parquet._IMPORTER_VERSION", 2)
        if form == "Parquet":
            patch.setattr(frames, "stack_header", lambda file: None)
        yield


def held_out(site, version):
    """The file of each image that a model holds out."""
    rows = site.store().open().rows["train"]
    return sorted((rows[n].file, rows[n].member) for n in read_manifest(version.folder).held_out)


@FORMS
@pytest.mark.parametrize("has_records", [True, False])
def test_a_file_keeps_its_side_with_all_its_frames(tmp_path, user_state, has_records, form):
    site = film_site(tmp_path, form)
    with first_frames_only(form):
        before = held_out(site, first := site.fit())
    for records in () if has_records else (site.state / "sides", user_state / "coinfer/sides"):
        shutil.rmtree(records)
    second = site.fit()
    assert second.folder != first.folder
    assert before
    assert held_out(site, second) == sorted(before * FRAMES)
    assert len(read_manifest(second.folder).trained_on) == FRAMES * (FILES - len(before))
    for version in (first, second):
        source, cohort = (
            site.store().open(),
            SimpleNamespace(models=[read_manifest(version.folder)]),
        )
        _, unseen = Seen(source, cohort, site.state).unseen("train")
        assert unseen.tolist() == list(read_manifest(second.folder).held_out)


@pytest.mark.slow
@FORMS
def test_a_spend_on_first_frames_counts_wherever_the_files_have_moved(tmp_path, form):
    site = film_site(tmp_path, form, has_patients=True)
    with first_frames_only(form):
        first = site.fit(4).folder
    site.data, site.state = site.data.rename(tmp_path / "moved"), tmp_path / "another"
    with pytest.raises(BudgetSpent, match="one noisy fit"):
        site.fit(4)
    assert site.store(4).last_released().folder == first
    # A release that protected single images puts no bound on a group.
    assert site.fit(4, budget=8).spent == (8 if form == "DICOM" else math.inf)


@FORMS
def test_epsilon_covers_a_whole_file_that_names_no_patient(tmp_path, form):
    site = film_site(tmp_path, form)
    assert read_manifest(site.fit(4).folder).privacy.unit == "group"
