"""Several tasks in one network, as real processes."""

import json

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

import coinfer
from coinfer.accounts.keys import add_key
from coinfer.accounts.usage import count_usage
from coinfer.accounts.users import User
from coinfer.errors import Forbidden, InvalidInput, NotFound
from coinfer.transport.addresses import free_port
from tests.colours import COLOURS, colour_folder, colour_model, png, shade_folder, trained_on
from tests.encoders import colour_encoder
from tests.network import PATIENCE, Network, refusal, run, series, wait_for


def ready(network):
    """How many clients are ready in each task."""
    reply = network.http.get("/v1/tasks").json()
    return {task["name"]: task["clients"] for task in reply.get("tasks", ())}


def wait_for_tasks(network, **counts):
    network.services[1].wait_for_log("following")
    wait_for(lambda: ready(network) == counts)


def ridge_site(network, task, labels):
    data = colour_folder(network.folder / task, labels)
    recipe = "--recipe", "ridge", "--epsilon", "inf", "--hold-out", 0
    return network.client("--task", task, "--name", "north", "--data", data, *recipe)


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """`warm` has an encoder and a ridge site. `cold` has a model that takes pixels."""
    with Network(tmp_path_factory.mktemp("tasks")) as network:
        folder, port = network.folder, free_port()
        (folder / "tasks").mkdir()
        (folder / "tasks/warm.toml").write_text('encoder = "../encoder"\nnormal = "red"')
        (folder / "tasks/cold.toml").touch()
        colour_encoder(folder / "encoder")
        users = [User("ada", "admin"), User("ice", "admin", tasks=("cold",))]
        network.keys = {user.name: add_key(folder / "keys", user) for user in users}
        network.http.headers["authorization"] = f"Bearer {network.keys['ada']}"
        network.aggregator("--tasks", folder / "tasks")
        network.gateway(
            *("--keys", folder / "keys", "--access-log", folder / "access"),
            *("--allow-rules", "--allow-audits", "--auditor", f"127.0.0.1:{port}"),
        )
        ridge_site(network, "warm", ["red", "yellow"])
        data = colour_folder(folder / "data", ["green", "blue"], 30)
        model = trained_on(colour_model(folder / "model", ["green", "blue"]), data, range(0, 60, 2))
        network.client("--task", "cold", "--name", "north", "--model", model)
        places = "--aggregator", network.address, "--reports", folder / "reports"
        network.start("auditor", "--port", port, "--model", model, "--data", data, *places)
        wait_for_tasks(network, cold=1, warm=1)
        yield network


def connect(network, user="ada", **options):
    return coinfer.connect(network.url, network.keys[user], **options)


def test_each_task_has_its_own_clients_and_classes(two):
    with connect(two, task="warm") as sdk:
        assert [(task.name, task.normal) for task in sdk.tasks()] == [
            ("cold", None),
            ("warm", "red"),
        ]
        warm, cold = sdk.predict(png("red")), sdk.predict(png("blue"), task="cold")
        assert [client.recipe for client in sdk.clients()] == ["ridge"]
    assert (warm.task, warm.label, set(warm.probabilities)) == ("warm", "red", {"red", "yellow"})
    assert (cold.task, cold.label, set(cold.probabilities)) == ("cold", "blue", {"green", "blue"})


@pytest.mark.slow
def test_a_question_that_names_no_task_or_a_wrong_one_is_told_the_names(two):
    with connect(two) as sdk:
        with pytest.raises(InvalidInput, match="cold, warm"):
            sdk.predict(png("red"))
        with pytest.raises(NotFound, match="cold, warm"):
            sdk.clients("tepid")
    for naming in ([], ["--task", "tepid"]):
        site = run("client", "--model", two.folder / "model", "--aggregator", two.address, *naming)
        assert (site.returncode, "cold, warm" in site.stderr.splitlines()[-1]) == (2, True)


def test_a_confined_key_reaches_no_other_task_by_any_route(two):
    with connect(two, "ice") as sdk:
        assert (sdk.predict(png("blue")).task, sdk.account().tasks) == ("cold", ["cold"])
        assert [task.name for task in sdk.tasks()] == ["cold"]
        with pytest.raises(Forbidden, match="for cold alone"):
            sdk.predict(png("red"), task="warm")
    headers, tried = {"authorization": f"Bearer {two.keys['ice']}"}, {}
    digest = two.http.get("/v1/encoder?task=warm").json()["digest"]
    names = {"model": "warm", "digest": digest, "file": "encoder.json", "name": "v1"}
    for path, methods in two.http.get("/openapi.json").json()["paths"].items():
        for method, described in methods.items():
            if {"task", "model"} & {each["name"] for each in described.get("parameters", ())}:
                body = b"{}" if "audits" in path else png("red")
                kind = {"content-type": "application/json"} if "audits" in path else {}
                url = path.format(**names) + "?task=warm&client=north"
                reply = two.http.request(method, url, content=body, headers=headers | kind)
                tried[method, path] = reply.status_code
    assert len(tried) > 12
    assert {route: status for route, status in tried.items() if status != 403} == {
        ("get", "/readyz"): 200
    }


def test_each_task_is_a_model_of_the_open_inference_protocol(two):
    pixels = triton.InferInput("pixels", [1, 1, 1, 3], "UINT8")
    headers = {"authorization": two.http.headers["authorization"]}
    assert two.http.get("/v2/models").json() == {"models": ["cold", "warm"]}
    with triton.InferenceServerClient(two.url[7:], network_timeout=PATIENCE) as client:
        for task, colour in [("warm", "yellow"), ("cold", "green")]:
            pixels.set_data_from_numpy(np.uint8([[[COLOURS[colour]]]]))
            result = client.infer(task, [pixels], headers=headers)
            assert result.as_numpy("label").tolist() in ([colour], [colour.encode()])
        with pytest.raises(InferenceServerException, match="`cold`, `warm`"):
            client.infer("coinfer", [pixels], headers=headers)


def test_metrics_and_the_access_log_name_the_task(two):
    for task in ("warm", "cold"):
        assert two.predict(png("red"), task=task).is_success
    for page in (series(f"{two.url}/metrics"), two.services[0].metrics):
        assert {"warm", "cold"} <= {label for key in page for label in key}
    used = count_usage([two.folder / "access"], ["task"])
    assert {"warm", "cold"} <= {row["task"] for row in used}


@pytest.mark.slow
def test_a_calibration_an_evaluation_and_an_audit_belong_to_one_task(two, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = shade_folder(tmp_path / "shades", ["green", "blue"], seed=7)
    with connect(two) as sdk:
        assert sdk.calibrate(data, task="cold")["images"] > 50
        wait_for(lambda: sdk.predict(png("blue"), task="cold").decision == "sure")
        assert sdk.predict(png("red"), task="warm").decision == "uncalibrated"
        other = colour_folder(tmp_path / "other", ["red", "yellow"], seed=3)
        assert sdk.evaluate(other, task="warm")["accuracy"]["auto"] == 1
        wait_for(lambda: two.http.post("/v1/audits?task=cold", json={"client": "north"}).is_success)
    listed = {task: two.http.get(f"/v1/audits?task={task}").json() for task in ("cold", "warm")}
    assert [[each["task"] for each in one["audits"]] for one in listed.values()] == [["cold"], []]
    asking = "--url", two.url, "--api-key", two.keys["ada"]
    assert "--task" in refusal(run("clients", *asking))
    assert len(json.loads(run("tasks", *asking, "--json").stdout)["tasks"]) == 2


def test_files_are_followed_with_no_restart(network):
    (tasks := network.folder / "tasks").mkdir()
    (tasks / "first.toml").touch()
    aggregator, _ = network.aggregator("--tasks", tasks), network.gateway()
    model = colour_model(network.folder / "model", ["green", "blue"])
    unnamed = network.serve(model)
    wait_for_tasks(network, first=1)
    assert network.predict(png("blue")).json()["task"] == "first"

    (tasks / "second.toml").write_text('encoder = "../encoder"')
    aggregator.wait_for_log("second.toml' cannot be used")
    colour_encoder(network.folder / "encoder")
    wait_for_tasks(network, first=1, second=0)
    ridge_site(network, "second", ["red", "yellow"])
    wait_for_tasks(network, first=1, second=1)

    (tasks / "second.toml").write_text("encoder = ")
    aggregator.wait_for_log("not TOML")
    assert network.predict(png("red"), task="second").is_success
    (tasks / "first.toml").unlink()
    unnamed.wait_for_log("no longer holds the task 'first'")
    wait_for_tasks(network, second=1)
    (tasks / "first.toml").touch()
    wait_for_tasks(network, first=1, second=1)
    assert aggregator.log.count("'north' joined") == 1
    assert not any("Traceback" in service.log for service in network.services)


@pytest.mark.slow
def test_a_network_that_gives_its_task_a_name_keeps_its_clients_and_its_calibration(network):
    aggregator, _ = network.aggregator(), network.gateway("--allow-rules")
    network.serve(colour_model(network.folder / "model", ["green", "blue"]))
    wait_for_tasks(network, default=1)
    data = shade_folder(network.folder / "shades", ["green", "blue"])
    assert (
        run("calibrate", "--url", network.url, "--data", data, cwd=network.folder).returncode == 0
    )
    aggregator.stop()
    (network.folder / "tasks").mkdir()
    (network.folder / "tasks/skin.toml").touch()
    network.aggregator("--tasks", network.folder / "tasks")
    wait_for_tasks(network, skin=1)
    assert network.predict(png("blue")).json()["predictions"][0]["decision"] == "sure"


@pytest.mark.slow
def test_a_site_never_strays_into_another_task_and_outlasts_a_slip_in_its_own(network):
    (tasks := network.folder / "tasks").mkdir()
    (tasks / "default.toml").touch()
    colour_encoder(network.folder / "encoder")
    network.aggregator("--tasks", tasks), network.gateway()
    unnamed = network.serve(colour_model(network.folder / "model", ["green", "blue"]))
    wait_for_tasks(network, default=1)
    (tasks / "warm.toml").write_text('encoder = "../encoder"')
    site = ridge_site(network, "warm", ["red", "yellow"])
    wait_for_tasks(network, default=1, warm=1)
    (tasks / "default.toml").unlink()
    (tasks / "warm.toml").write_text("")
    unnamed.wait_for_log("no longer holds the task 'default'")
    site.wait_for_log("offers none")
    (tasks / "warm.toml").write_text('encoder = "../encoder"')
    wait_for_tasks(network, warm=1)
    assert [client["recipe"] for client in network.clients().values()] == ["ridge"]
