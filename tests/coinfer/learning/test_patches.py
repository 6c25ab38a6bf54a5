import logging
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.errors import InvalidInput
from coinfer.images.tiles import to_tiles
from coinfer.learning import banks
from coinfer.learning.banks import oddest_good_images
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer.learning.training import train_model
from coinfer.models.encoder_folder import read_encoder
from coinfer.models.runtime import Model
from coinfer.privacy.defences import Defence
from coinfer.strategies.patches.bank import tile_scores
from tests.encoders import colour_encoder, patch_encoder
from tests.parts import part, write_parts


@pytest.fixture
def encoder(tmp_path):
    return patch_encoder(tmp_path / "encoder")


def fit(
    tmp_path, encoder, options="kind=anomaly", hold_out=0.2, progress=lambda done: None, **given
):
    source = open_source(f"{tmp_path / 'parts'}?{options}", tmp_path)
    settings = Training(**{"recipe": "patches", "encoder": str(encoder.path), **given})
    job = make_job(source, settings, OwnData(HoldOut(hold_out=hold_out)), progress, tmp_path)
    train_model(job, tmp_path / "model")
    return source, Model(tmp_path / "model")


def score(model, pixels):
    tiles = to_tiles(Image.fromarray(pixels), read_encoder(model.folder).spec)
    query = {"features": model.encoder.encode(tiles)}
    model.check(query)
    distances = model.reply(query, Defence())["distances"]
    np.testing.assert_array_equal(model.answer(tiles).scores, distances)
    return tile_scores(distances, 8).max()


def test_it_fits_on_good_images_alone_and_holds_every_bad_one_out(tmp_path, encoder):
    write_parts(tmp_path / "parts", good=20, bad=6)
    shares = []
    source, model = fit(tmp_path, encoder, progress=shares.append)

    is_good, manifest = source.is_good("train"), model.manifest
    assert is_good[list(manifest.trained_on)].all()
    assert (~is_good[list(manifest.held_out)]).sum() == 6 < len(manifest.held_out)
    assert (model.spec.labels, model.spec.counts) == (("good",), (len(manifest.trained_on),))
    assert shares == sorted(shares)
    assert shares[-1] > 0.9
    good, bad = ([score(model, part(s, scratched)[0]) for s in range(5)] for scratched in (0, 1))
    assert min(bad) > 5 * max(good)


def test_a_bad_image_that_is_also_filed_as_good_stays_out_of_the_bank(tmp_path, encoder):
    parts = write_parts(tmp_path / "parts", good=5, bad=1)
    shutil.copy(parts / "bad/bad-000.png", parts / "good/copy.png")
    assert fit(tmp_path, encoder, hold_out=0)[1].spec.counts == (5,)


def test_the_label_is_the_normal_class_and_a_site_without_it_is_told(tmp_path, encoder):
    parts = write_parts(tmp_path / "parts", good=4, bad=2)
    (parts / "good").rename(parts / "sound")
    assert fit(tmp_path, encoder, "kind=anomaly&normal=sound")[1].spec.labels == ("sound",)
    shutil.rmtree(parts / "sound")
    with pytest.raises(InvalidInput, match=r"good .* --normal"):
        fit(tmp_path, encoder, "kind=anomaly&normal=sound")


@pytest.mark.parametrize("as_parquet", [False, True])
def test_another_normal_class_alone_is_other_data_and_so_needs_another_bank(tmp_path, as_parquet):
    parts = write_parts(tmp_path / "parts", good=2, bad=2)
    (parts / "good").rename(parts / "matt"), (parts / "bad").rename(parts / "lined")
    if as_parquet:
        rows = [{"image": f.read_bytes(), "label": f.parent.name} for f in parts.glob("*/*")]
        (parts := tmp_path / "table").mkdir()
        pq.write_table(pa.Table.from_pylist(rows), parts / "train.parquet")
    sources = (
        open_source(f"{parts}?kind=anomaly&normal={normal}", tmp_path)
        for normal in ("matt", "lined")
    )
    one, other = ({each.fingerprint(), *each.earlier_fingerprints()} for each in sources)
    assert not one & other


def test_a_bad_part_among_the_good_is_named_in_the_log_alone(tmp_path, encoder, caplog):
    parts = write_parts(tmp_path / "parts", good=10, bad=1)
    Image.fromarray(part(99, scratched=True)[0]).save(parts / "good/slipped.png")
    with caplog.at_level(logging.INFO):
        source, model = fit(tmp_path, encoder, hold_out=0)

    first, second, *_ = oddest_good_images(source, encoder)
    assert first.name.endswith("slipped.png")
    assert first.distance > 5 * second.distance
    assert f"no defect: {first.name!r}" in caplog.text
    assert "slipped" not in model.manifest.model_dump_json()


def test_one_image_is_enough_and_one_that_is_too_long_is_skipped(tmp_path, encoder):
    parts = write_parts(tmp_path / "parts", good=1, bad=1)
    Image.fromarray(part(0, size=(3000, 32))[0]).save(parts / "good/long.png")
    _, model = fit(tmp_path, encoder, hold_out=0)
    assert model.spec.counts == (1,)
    assert "1 of its good images are too long" in model.spec.warnings[0]
    assert score(model, part(0, scratched=True)[0]) > 2 * score(model, part(0)[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"epsilon": 8}, "adds no noise"),
        ({"options": "kind=single-label"}, "--recipe patches is not for that"),
        ({"recipe": "ridge", "epsilon": 8}, "only --recipe patches"),
        ({"recipe": "backbone", "options": "kind=single-label"}, "an encoder of whole images"),
    ],
)
def test_what_does_not_suit_is_refused(tmp_path, encoder, given, message):
    write_parts(tmp_path / "parts", good=2, bad=2)
    with pytest.raises(InvalidInput, match=message):
        fit(tmp_path, encoder, **given)


def test_an_encoder_of_whole_images_is_refused(tmp_path):
    write_parts(tmp_path / "parts", good=2, bad=2)
    with pytest.raises(InvalidInput, match="`coinfer encoder --kind anomaly`"):
        fit(tmp_path, colour_encoder(tmp_path / "colours"))


def test_images_past_the_memory_for_codes_are_ranked_the_same(tmp_path, encoder, monkeypatch):
    source = open_source(f"{write_parts(tmp_path / 'parts', good=6, bad=1)}?kind=anomaly", tmp_path)
    ranked = oddest_good_images(source, encoder)
    monkeypatch.setattr(banks, "_KEPT_BYTES", 5000)
    assert len(ranked) == 6
    assert oddest_good_images(source, encoder) == ranked


def test_a_flaw_is_odd_even_if_its_group_shows_it_often(tmp_path, encoder):
    parts = write_parts(tmp_path / "parts", good=6)
    rows = [f"good/good-{number:03}.png,good,lot-{number}" for number in range(6)]
    for number in range(4):
        Image.fromarray(part(99, scratched=True)[0] + number).save(
            parts / f"good/same-{number}.png"
        )
        rows.append(f"good/same-{number}.png,good,lot-9")
    (parts / "labels.csv").write_text("\n".join(["file,label,lot", *rows]))
    source = open_source(f"{parts}?kind=anomaly&group_column=lot", tmp_path)

    ranked = oddest_good_images(source, encoder)
    assert ["same" in image.name for image in ranked] == [True] * 4 + [False] * 6
    assert ranked[3].distance > 5 * ranked[4].distance
