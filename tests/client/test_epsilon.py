"""A site with a finite ε, as real processes."""

import asyncio
import shutil
import signal
from collections import Counter

import pytest

from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import HoldOut, OwnData
from coinfer.errors import InvalidInput
from coinfer.learning import training
from coinfer.learning.loading import make_job
from coinfer.learning.settings import Training
from coinfer.models.manifest import read_manifest
from coinfer.models.runtime import Model
from coinfer_client.reloader import ModelReloader
from coinfer_client.settings import ClientSettings, Resources
from coinfer_client.store import ModelStore, _logged
from tests.colours import colour_folder, png
from tests.encoders import colour_encoder
from tests.network import refusal, run


@pytest.mark.slow
def test_a_release_is_reused_a_new_fit_spends_and_the_budget_keeps_the_old_model(network):
    network.aggregator("--encoder", colour_encoder(network.folder / "encoder").path)
    network.gateway()
    data = colour_folder(network.folder / "data", ["red", "blue"], 100)
    flags = "--data", data, "--name", "clinic", "--recipe", "ridge", "--epsilon", 4

    def clinic():
        return network.clients().get("clinic", {})

    def restart(client):
        client.kill()
        network.wait_until_ready(0)
        client = network.client(*flags, "--epsilon-budget", 10)
        network.wait_until_ready(1)
        return client

    client = network.client(*flags)
    network.wait_until_ready(1)
    first = clinic()
    assert (first["epsilon"], first["delta"], first["epsilon_spent"]) == (4, 1e-5, 4)
    assert first["held_out_accuracy"] is None
    assert [p["label"] for p in network.predict(png("red"), png("blue")).json()["predictions"]] == [
        "red",
        "blue",
    ]
    colour_folder(data, ["red"], 1, seed=1)
    client.process.send_signal(signal.SIGHUP)
    client.wait_for_log("to allow another, give --epsilon-budget 8")
    assert (clinic()["model_id"], clinic()["epsilon_spent"]) == (first["model_id"], 4)
    client = restart(client)
    assert clinic()["epsilon_spent"] == 8
    second = clinic()["model_id"]
    assert "4 (8 in all)" in run("clients", "--url", network.url).stdout

    colour_folder(data, ["red"], 1, seed=2)
    client.process.send_signal(signal.SIGHUP)
    client.wait_for_log("still serving the earlier model: a fit at ε = 4 would pass")
    assert clinic()["model_id"] == second
    restart(client).wait_for_log("still serving the earlier model")
    assert (clinic()["model_id"], clinic()["epsilon_spent"]) == (second, 8)
    assert network.predict(png("red")).is_success
    assert "give --epsilon too" in refusal(run("client", "--data", data, "--epsilon-budget", 1))


@pytest.fixture
def job_of(tmp_path):
    encoder = colour_encoder(tmp_path / "encoder")

    def job_of(data, **options):
        settings = Training(recipe="ridge", encoder=str(encoder.path), **{"epsilon": 1} | options)
        return make_job(open_source(str(data)), settings, OwnData(), state=tmp_path)

    return job_of


def test_one_seed_gives_different_releases_and_a_small_site_is_told(tmp_path, job_of):
    job = job_of(colour_folder(tmp_path / "data", ["red"], 5), epsilon=0.01)
    first, *others = (training.train_model(job, tmp_path / str(name)) for name in range(4))
    assert first.model_id not in {other.model_id for other in others}
    said = [(each.counts[0], text) for each in (first, *others) for text in each.warnings]
    assert said
    assert all(text.startswith(f"about {count} images are too few") for count, text in said)


def test_a_group_is_the_unit_and_a_cap_multiplies_the_noise(tmp_path, job_of):
    data = colour_folder(tmp_path / "data", ["red", "blue"], 30)
    with pytest.raises(InvalidInput, match="--group-cap needs groups"):
        job_of(data, group_cap=2)
    files = sorted(data.glob("*/*.png"))
    rows = [f"{f.parent.name}/{f.name},{f.parent.name},p{n // 5}" for n, f in enumerate(files)]
    (data / "metadata.csv").write_text("\n".join(["file_name,label,patient", *rows]))
    job = job_of(data, group_cap=2)
    patients = Counter((job.train.indices // 5).tolist())
    assert set(patients.values()) == {2}
    assert not patients.keys() & set(job.held_out.indices // 5)
    whole = job_of(data)
    assert set(Counter((whole.train.indices // 5).tolist()).values()) == {5}
    training.train_model(job, tmp_path / "capped")
    training.train_model(whole, tmp_path / "whole")
    training.train_model(job_of(f"{data}?group_column=none"), tmp_path / "image")
    specs = [Model(tmp_path / name).spec for name in ("capped", "whole", "image")]
    assert [spec.privacy.unit for spec in specs] == ["group", "group", "image"]
    assert [spec.noise / specs[2].noise for spec in specs] == pytest.approx([2, 1, 1])


def test_a_patient_who_leaves_changes_no_other_patients_rows(tmp_path, job_of):
    """Also where patients have copies of one picture."""
    data = colour_folder(tmp_path / "data", ["red"], 8)
    for number, file in enumerate(sorted(data.glob("*/*"))):
        for copy in range(3):
            shutil.copy(file, data / f"red/copy-{3 * number + copy}.png")

    def trained(patients):
        rows = [f"red/copy-{n}.png,red,p{n % 5}" for n in range(24) if n % 5 in patients]
        (sheet := data / "sheet.csv").write_text("\n".join(["file,label,patient", *rows]))
        job, names = job_of(sheet), open_source(str(sheet)).group_names("train")
        return {
            (names[index], features.tobytes())
            for index, features in zip(job.train.indices, job.train.features, strict=True)
        }

    everyone = trained(range(5))
    for gone in range(5):
        rest = {(name, image) for name, image in everyone if name != f"p{gone}"}
        assert trained(set(range(5)) - {gone}) == rest


@pytest.mark.parametrize(("cap", "trained_on"), [(None, 12), (2, 6)])
def test_images_that_epsilon_rules_out_are_not_taken_for_a_change(tmp_path, cap, trained_on):
    data = colour_folder(tmp_path / "data", ["red", "blue"], 6)
    files = sorted(data.glob("*/*.png"))
    files[0].with_name("copy.png").write_bytes(files[0].read_bytes())
    rows = [f"{f.parent.name}/{f.name},{f.parent.name},p{n // 4}" for n, f in enumerate(files)]
    (data / "labels.csv").write_text("\n".join(["file,label,patient", *rows, "copy.png,blue,p0"]))
    encoder = str(colour_encoder(tmp_path / "encoder").path)
    settings = Training(recipe="ridge", encoder=encoder, epsilon=1, group_cap=cap)
    resources = Resources(state=tmp_path / "state")
    store = ModelStore(str(data), settings, OwnData(HoldOut(hold_out=0)), resources)
    assert len(read_manifest(store._train(lambda done: None).folder).trained_on) == trained_on


def flat_sheet(folder, rows):
    """One image for each of `rows`, a colour and a patient, in that order of names."""
    folder.mkdir()
    files = {
        c: iter(colour_folder(folder.with_name(c), [c], 9).glob("*/*")) for c in ("red", "blue")
    }
    lines = ["file,label,patient"]
    for number, (colour, patient) in enumerate(rows):
        shutil.copy(next(files[colour]), folder / f"{number}.png")
        lines.append(f"{number}.png,{colour},{patient}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


@pytest.mark.parametrize("first", ["red", "blue"])
def test_the_order_of_the_classes_does_not_tell_which_image_is_first(tmp_path, job_of, first):
    colours = [first, *["red", "blue"] * 4]
    job = job_of(flat_sheet(tmp_path / "data", [(colour, "") for colour in colours]))
    assert job.train.labels == ("blue", "red")
    named = [job.train.labels[target] for target in job.train.targets]
    assert named == [colours[index] for index in job.train.indices]


def test_a_class_is_held_though_the_cap_leaves_its_images_out(tmp_path):
    data = flat_sheet(tmp_path / "data", [("red", "p"), ("blue", "p")])
    encoder = str(colour_encoder(tmp_path / "encoder").path)
    settings = Training(recipe="ridge", encoder=encoder, epsilon=1, group_cap=1)
    own = OwnData(HoldOut(hold_out=0))
    job = make_job(open_source(str(data)), settings, own, state=tmp_path)
    assert (len(job.train), job.held.tolist()) == (1, [True, True])


def test_progress_does_not_tell_the_exact_number_of_images():
    def told(images):
        report = _logged((shares := []).append, coarse=True)
        for done in range(images):
            report((done + 1) / images)
        return shares

    assert told(200) == told(201) == [*(tenth / 10 for tenth in range(1, 10)), 0.99]


def test_a_model_folder_that_is_replaced_by_one_without_noise_is_not_served(tmp_path, job_of):
    data, folder, served = colour_folder(tmp_path / "data", ["red"], 5), tmp_path / "model", []

    async def serve(model):
        served.append(model.manifest.privacy.epsilon)

    async def replace_it():
        reloader = ModelReloader(ClientSettings(model=folder), Training(epsilon=1), OwnData())
        training.train_model(job_of(data), folder)
        await reloader._reload(lambda done: None, serve)
        shutil.rmtree(folder)
        training.train_model(job_of(data, epsilon=float("inf")), folder)
        await reloader._reload(lambda done: None, serve)

    with pytest.raises(InvalidInput, match="not fitted with --epsilon 1"):
        asyncio.run(replace_it())
    assert served == [1]


@pytest.mark.parametrize("flags", [["--aggregator", "0.0.0.0:1"], ["--host", "0.0.0.0"]])
def test_beyond_loopback_a_site_must_choose_its_epsilon(tmp_path, flags):
    data = colour_folder(tmp_path / "data", ["red"], 1)
    line = refusal(run("client", "--data", data, "--insecure", *flags, cwd=tmp_path))
    assert all(choice in line for choice in ("--epsilon 8", "--epsilon inf"))
