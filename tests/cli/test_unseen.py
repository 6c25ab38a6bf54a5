import shutil
from pathlib import Path

import pytest

from coinfer.core.spec import ClientStatus
from coinfer.datasets.catalog import open_source
from coinfer.datasets.sides import image_keys
from coinfer.errors import InvalidInput
from coinfer.evaluation.unseen import Seen, note_fit
from coinfer.models.runtime import Model
from coinfer.strategies import Cohort
from tests.client.test_history import Site
from tests.colours import colour_folder


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    version = site.fit()
    site.held_out = {path for path, is_held_out in site.sides(version).items() if is_held_out}
    site.cohort = Cohort([ClientStatus("site", model=Model(version.folder).spec)])
    return site


def unseen(site, data, state=None, options=""):
    source = open_source(f"{data}{options}")
    split, indices = Seen(source, site.cohort, state or site.state).unseen("train")
    return {Path(name).relative_to(data) for name, _ in source.encoded(split, indices)}


def test_of_a_sites_own_data_only_its_held_out_images_are_taken_whatever_has_changed(site):
    colour_folder(site.data, ["green"], 1, seed=1)
    assert unseen(site, site.data) == site.held_out
    assert unseen(site, site.data, options="?group_column=none") == site.held_out
    moved = site.data.rename(site.folder / "moved")
    assert unseen(site, moved, state=site.folder / "another working folder") == site.held_out


def test_other_data_loses_its_copies_of_training_images(site, caplog):
    other = colour_folder(site.folder / "other", ["red", "blue"], 5, seed=1)
    new = unseen(site, other)
    trained = next(
        p for p in site.data.glob("*/*") if p.relative_to(site.data) not in site.held_out
    )
    shutil.copy(trained, other / "red/copy.png")
    assert (len(new), unseen(site, other)) == (10, new)
    assert "left out 1 images" in caplog.text


def test_data_with_no_image_that_is_known_to_be_unseen_is_refused(site, user_state):
    for records in (site.state / "sides", user_state / "coinfer/sides"):
        shutil.move(records, site.folder / f"aside-{records.parent.name}")
    assert unseen(site, site.data) == site.held_out
    for path in site.held_out:
        (site.data / path).unlink()
    with pytest.raises(InvalidInput, match="has changed since"):
        unseen(site, site.data)
    shutil.move(site.folder / "aside-state", site.state / "sides")
    with pytest.raises(InvalidInput, match="trained on all of"):
        unseen(site, site.data)


def test_copies_count_once_and_a_fitted_rules_images_are_not_unseen(site):
    other = colour_folder(site.folder / "other", ["red", "blue"], 5, seed=1)
    distinct = unseen(site, other)
    shutil.copy(other / "red/1-0.png", other / "red/copy.png")
    assert unseen(site, other) == distinct
    source = open_source(str(other))
    note_fit("f" * 16, image_keys(source, "train", range(11)), source.spec, site.state)
    with pytest.raises(InvalidInput, match="`learned` trained on all"):
        Seen(source, site.cohort, site.folder / "elsewhere", "f" * 16).unseen("train")
