"""What a site remembers from fit to fit: each image's side, and the ε that it has spent."""

import asyncio
import errno
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from coinfer.datasets.holdout import HoldOut, OwnData, hold_out
from coinfer.learning.feature_cache import key_of
from coinfer.learning.settings import Training
from coinfer.models.manifest import read_manifest, seal
from coinfer.privacy.ledger import BudgetSpent, read_spends
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot
from coinfer.strategies.ridge.head import RidgeHead
from coinfer_client.settings import Resources
from coinfer_client.store import ModelStore
from tests.colours import colour_folder
from tests.encoders import colour_encoder


class Site:
    def __init__(self, folder):
        self.folder, self.state = folder, folder / "state"
        self.data = colour_folder(folder / "data", ["red", "blue"], 70)
        self.encoder = colour_encoder(folder / "encoder").path

    def store(self, epsilon=math.inf, budget=None, selection=None, **options):
        options = {"recipe": "ridge", "encoder": str(self.encoder), "epsilon": epsilon} | options
        resources = Resources(state=self.state, epsilon_budget=budget)
        return ModelStore(str(self.data), Training(**options), selection or OwnData(), resources)

    def fit(self, *arguments, **options):
        """As `ModelStore.get`, without a child process."""
        store = self.store(*arguments, **options)
        return store._with_total(store._train(lambda done: None))

    def sides(self, version):
        """Whether each file is held out."""
        files, manifest = self.store().open().files(), read_manifest(version.folder)
        indices = [*manifest.trained_on, *manifest.held_out]
        return {files[n].relative_to(self.data): n in manifest.held_out for n in indices}

    def add(self, seed, images=1):
        colour_folder(self.data, ["red", "blue"], images, seed)


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize(
    "later", [{}, {"epsilon": 4}, {"recipe": "backbone"}, {"recipe": "plain", "epochs": 1}]
)
def test_an_image_keeps_its_side_when_others_come_and_go(site, later):
    before = site.sides(site.fit())
    assert 15 < sum(before.values()) < 41
    site.add(1, 20)
    (site.data / (gone := next(iter(before)))).unlink()
    del before[gone]
    assert site.sides(site.fit(**later)).items() >= before.items()


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_the_sides_of_a_model_from_before_they_were_recorded_stay(site, user_state, kind):
    for path in site.data.glob("*/*"):
        Image.open(path).copy().save(path, kind)
    released = site.store()._folder(site.store().open().earlier_fingerprints()[0])
    folder = site.fit().folder.rename(released)
    shard = hold_out(np.arange(140), np.arange(140) // 70, 0.2, np.random.default_rng(0))
    shuffled = {"trained_on": (*shard.train.tolist(),), "held_out": (*shard.held_out.tolist(),)}
    seal(folder, read_manifest(folder).model_copy(update=shuffled))
    for records in (site.state / "sides", user_state / "coinfer/sides"):
        shutil.rmtree(records)
    before = site.sides(version := site.fit())
    assert (version.folder == folder, sum(before.values())) == (kind == "PNG", 28)
    site.add(1, 20)
    assert site.sides(site.fit()).items() >= before.items()


def test_a_class_of_one_image_is_trained_on_and_stays_so(site):
    colour_folder(site.data, ["green"], 1)
    mostly_held_out = OwnData(HoldOut(hold_out=0.99))
    for seed in (1, 2):
        assert not site.sides(site.fit(selection=mostly_held_out))[Path("green/0-0.png")]
        colour_folder(site.data, ["green"], 9, seed)


def test_an_image_that_is_deleted_right_after_it_came_is_erased(site):
    first = site.fit().folder
    site.add(1)
    site.fit()
    keys = [key_of(path.read_bytes()) for path in site.data.glob("*/1-*")]
    (cache,) = site.state.glob("features/*")
    assert all(key in cache.read_bytes() for key in keys)
    for path in site.data.glob("*/1-*"):
        path.unlink()
    assert site.fit().folder == first
    assert not any(key in cache.read_bytes() for key in keys)


def test_an_exact_fit_uses_no_budget_and_leaves_the_total_without_bound(site):
    assert site.fit(8).spent == 8
    site.fit()
    assert site.fit(8).spent == math.inf


@pytest.mark.parametrize("loss", ["ledger", "state", "both ledgers", "moved data"])
def test_a_spend_is_found_again(site, user_state, loss):
    first = site.fit(4).folder
    if "ledger" in loss:
        shutil.rmtree(site.state / "ledgers")
    if loss == "both ledgers":
        (user_state / "coinfer/ledger.json").unlink()
    elif loss == "state":
        site.state = site.folder / "another working folder"
    elif loss == "moved data":
        site.data = site.data.rename(site.folder / "moved")
    site.add(1)
    with pytest.raises(BudgetSpent, match="one noisy fit"):
        site.fit(4)
    assert site.store(4).last_released().folder == first
    assert site.fit(4, budget=8).spent == 8


def test_other_data_and_other_simulations_have_budgets_of_their_own(site):
    site.fit(4)
    site.data = colour_folder(site.folder / "other", ["red", "blue"], 9, seed=1)
    assert site.fit(4).spent == 4
    for name in ("one", "two"):
        site.state = site.folder / name
        assert site.fit(4, selection=Slot(Partition(partition="iid", clients=2))).spent == 4


def test_a_ledger_of_format_1_counts(site, user_state):
    site.fit(4)
    path = site.state / "ledgers/site.json"
    fields = {"epsilon", "delta", "unit", "model", "time"}
    spends = [spend.model_dump(mode="json", include=fields) for spend in read_spends(path)]
    path.write_text(json.dumps({"format_version": 1, "spends": spends}))
    for records in (site.state / "sides", user_state / "coinfer"):
        shutil.rmtree(records)
    assert site.fit(4).spent == 4
    site.state = site.folder / "elsewhere"
    assert site.fit(4, budget=8).spent == 8


def test_a_full_disk_spends_nothing(site, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(RidgeHead, "save", full)
        for _ in range(2):
            with pytest.raises(OSError, match="No space"):
                site.fit(4)
    assert site.fit(4).spent == 4


def test_a_fit_that_was_paid_for_and_not_published_is_published_at_the_next_start(site):
    folder = site.fit(4).folder
    (staging := folder.with_name(f".{folder.name}.partial-x")).mkdir()
    model_id = read_manifest(folder.rename(staging / folder.name)).model_id
    version = asyncio.run(site.store(4).get(lambda done: None))
    assert (read_manifest(version.folder).model_id, version.spent) == (model_id, 4)
    assert not staging.exists()


def test_a_spent_budget_falls_back_only_on_a_release_that_is_private_enough_and_can_serve(site):
    first = site.fit(4).folder
    other = str(colour_encoder(site.folder / "other", seed=1).path)
    assert site.store(4, encoder=other).last_released() is None
    site.fit(4, budget=8, encoder=other)
    assert site.store(4).last_released().folder == site.store(8).last_released().folder == first
    for stricter in [{"epsilon": 1}, {"delta": 1e-8}, {"group_cap": 1}]:
        assert site.store(**{"epsilon": 4} | stricter).last_released() is None


def test_a_site_never_serves_the_release_of_another_that_shares_an_image(site):
    site.fit(4)
    shared, site.state = next(site.data.glob("red/*")), site.folder / "other state"
    site.data = colour_folder(site.folder / "other", ["green", "white"], 9)
    shutil.copy(shared, site.data / "green/shared.png")
    with pytest.raises(BudgetSpent, match="some of which were in"):
        site.fit(4)
    assert site.store(4).last_released() is None


def test_another_working_folder_knows_the_sites_encoder(site):
    digest = read_manifest(site.fit().folder).encoder
    site.state = site.folder / "another working folder"
    assert site.store().history.encoders() == [digest]
