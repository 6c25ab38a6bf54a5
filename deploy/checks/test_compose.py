"""`make test-compose`: the whole network in containers, on whichever engine `docker` talks to.

The tests are one story, and run in order. The project has its own name, ports and volumes.
"""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from coinfer.datasets.catalog import open_source
from coinfer.transport.addresses import free_port
from tests.deploy.load import Load
from tests.network import PATIENCE, environment, run, wait_for
from tests.pacs import hospital

ROOT = Path(__file__).parents[2]
SERVICES = ["client", "aggregator", "gateway", "auditor"]
TRAINING_PATIENCE = 1800
LINK, LAN_HOST, LAN_NEIGHBOUR = "coinfer-lan", "198.51.100.1", "198.51.100.2"
LISTENING = {
    "proxy": [8000, 9090],
    "gateway": [8000],
    "prometheus": [9090],
    "aggregator": [50051, 9100],
    "auditor": [50052, 9100],
    "client": [50053, 9100],
}
CONNECT = """
import contextlib, socket, sys
from concurrent.futures import ThreadPoolExecutor

def connect(address):
    with contextlib.suppress(OSError), socket.create_connection(address.split(":"), 5):
        return address

print(*filter(None, ThreadPoolExecutor(64).map(connect, sys.argv[1:])))
"""


class Stack:
    def __init__(self):
        gateway, prometheus = free_port(), free_port()
        self.url = f"http://127.0.0.1:{gateway}"
        self.http = httpx.Client(base_url=self.url, timeout=PATIENCE)
        self.prometheus = httpx.Client(base_url=f"http://127.0.0.1:{prometheus}", timeout=PATIENCE)
        self.variables = environment(
            COMPOSE_PROJECT_NAME="coinfer-test",
            COMPOSE_ENV_FILES=os.devnull,
            COINFER_DATA="digits",
            COINFER_EPOCHS="8",
            COINFER_PORT=str(gateway),
            PROMETHEUS_PORT=str(prometheus),
            ORTHANC_PORT=str(free_port()),
            ORTHANC_DICOM_PORT=str(free_port()),
        )

    def docker(self, *arguments):
        options = {"cwd": ROOT, "env": self.variables, "text": True}
        return subprocess.check_output(["docker", *arguments], stdin=subprocess.DEVNULL, **options)

    def compose(self, *arguments):
        return self.docker("compose", *arguments)

    def scale(self, clients, aggregators=1):
        self.compose("up", "-d", f"--scale=client={clients}", f"--scale=aggregator={aggregators}")

    def containers(self, service):
        return self.compose("ps", "-q", service).split()

    def shell(self, service, script):
        return self.compose("exec", "-T", service, "sh", "-c", script)

    def models(self):
        """The model id of each ready client."""
        try:
            clients = self.http.get("/v1/clients").json().get("clients", [])
        except httpx.TransportError:
            return {}
        return {each["name"]: each["model_id"] for each in clients if each["state"] == "ready"}

    def wait_until_ready(self, count):
        wait_for(lambda: len(self.models()) == count, TRAINING_PATIENCE)

    def query(self, expression):
        reply = self.prometheus.get("/api/v1/query", params={"query": expression})
        return reply.raise_for_status().json()["data"]["result"]

    def wait_until_watched(self, clients, aggregators=1):
        """Prometheus has exactly these targets, all up, and each aggregator counts the clients."""
        jobs = ["client"] * clients + ["aggregator"] * aggregators + ["auditor", "gateway"]

        def watched():
            targets = self.prometheus.get("/api/v1/targets").json()["data"]["activeTargets"]
            members = self.query('coinfer_aggregator_members{state="ready"}')
            return (
                sorted((each["labels"]["job"], each["health"]) for each in targets)
                == sorted((job, "up") for job in jobs)
            ) and [int(each["value"][1]) for each in members] == [clients] * aggregators

        wait_for(watched)


@pytest.fixture(scope="module")
def stack():
    stack = Stack()
    stack.compose("--profile=pacs", "down", "--volumes", "--remove-orphans")
    try:
        stack.compose("up", "-d", "--build")
        yield stack
    finally:
        print(stack.compose("--profile=pacs", "logs", "--tail=10"))
        stack.compose("--profile=pacs", "down", "--volumes", "--remove-orphans")


@pytest.fixture(scope="module")
def image():
    return next(open_source("digits").encoded("test", [0]))[1]


@pytest.fixture
def neighbour(stack):
    """A function that says which addresses a machine on the host's LAN can connect to.

    That machine is a network namespace whose only link leads to this host, and which sends
    everything there, even what is meant for 127.0.0.1.
    """
    if os.getuid() or not all(map(shutil.which, ["ip", "iptables", "unshare", "nsenter"])):
        pytest.skip("needs root, iproute2 and iptables, on the engine's own Linux machine")
    with ExitStack() as cleanup:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        hold = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        holder = cleanup.enter_context(subprocess.Popen(hold, **pipes))
        holder.stdout.readline()
        enter = ["nsenter", "--net", f"--target={holder.pid}"]
        here = f"""
            ip link add {LINK} type veth peer name eth0 netns {holder.pid}
            ip address add {LAN_HOST}/30 dev {LINK} && ip link set {LINK} up
        """
        there = f"""
            ip address add {LAN_NEIGHBOUR}/30 dev eth0 && ip link set eth0 up
            echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
            ip route add default via {LAN_HOST}
        """
        subprocess.check_call(["sh", "-ec", here])
        subprocess.check_call([*enter, "sh", "-ec", there])
        # Docker drops other forwarded packets only on a host that forwarded none before it came.
        rule = ["FORWARD", "-i", LINK, "-j", "ACCEPT"]
        subprocess.check_call(["iptables", "-A", *rule])
        cleanup.callback(subprocess.check_call, ["iptables", "-D", *rule])

        def reached(addresses):
            command = [*enter, sys.executable, "-c", CONNECT, *addresses]
            return subprocess.check_output(command, text=True).split()

        yield reached


def test_the_gateway_answers_while_most_clients_still_train(stack, image):
    wait_for(stack.models, TRAINING_PATIENCE)
    reply = stack.http.post("/v1/predict", content=image).raise_for_status().json()
    assert 1 <= reply["answered"] < 12


def test_twelve_clients_answer_with_no_key_and_prometheus_sees_them(stack, image):
    stack.wait_until_ready(12)
    assert len(stack.containers("client")) == 12
    reply = stack.http.post("/v1/predict?explain=true", files={"image": image}).json()
    assert reply["answered"] == len(reply["predictions"][0]["votes"]) == 12
    stack.wait_until_watched(12)


def test_the_network_calibrates_itself(stack, image):
    wait_for(lambda: stack.http.get("/v1/calibration").json()["state"] == "current")
    (prediction,) = stack.http.post("/v1/predict", content=image).json()["predictions"]
    assert prediction["decision"] != "uncalibrated"


def test_containers_are_healthy_unprivileged_and_published_on_loopback_only(stack):
    def inspect():
        return json.loads(stack.docker("inspect", *stack.compose("ps", "-q").split()))

    def health(service):
        labelled = (c for c in inspect() if service in c["Config"]["Labels"].values())
        return {container["State"]["Health"]["Status"] for container in labelled}

    for service in SERVICES:
        wait_for(lambda service=service: health(service) == {"healthy"})
        assert stack.shell(service, "id -u") == "10001\n"
    ports = [each for c in inspect() for each in (c["HostConfig"]["PortBindings"] or {}).values()]
    assert [binding["HostIp"] for (binding,) in ports] == ["127.0.0.1"] * 2


def test_a_machine_on_the_lan_reaches_no_port_that_this_one_does(stack, neighbour):
    addresses = [client.base_url.netloc.decode() for client in (stack.http, stack.prometheus)]
    for service, ports in LISTENING.items():
        (container,) = json.loads(stack.docker("inspect", stack.containers(service)[0]))
        for network in container["NetworkSettings"]["Networks"].values():
            addresses += [f"{network['IPAddress']}:{port}" for port in ports]
    from_here = subprocess.check_output([sys.executable, "-c", CONNECT, *addresses], text=True)
    assert from_here.split() == addresses
    with socket.create_server((LAN_HOST, 0)) as server:
        on_the_lan = f"{LAN_HOST}:{server.getsockname()[1]}"
        assert neighbour([on_the_lan, *addresses]) == [on_the_lan]


def test_only_proxies_publish_ports_and_no_other_server_is_on_a_routed_network(stack):
    config = json.loads(stack.compose("--profile=*", "config", "--format=json"))
    routed = {name for name, network in config["networks"].items() if not network.get("internal")}
    services = config["services"].items()
    proxies = {name for name, each in services if "local_proxy" in (each.get("entrypoint") or [])}
    assert {name for name, each in services if each.get("ports")} == proxies
    reachable = {name for name, each in services if routed & set(each.get("networks", []))}
    assert reachable == {*proxies, "data", "encoder"}


def test_large_bodies_and_refusals_pass_the_proxy(stack, image):
    assert stack.http.post("/v1/predict", content=image + bytes(30_000_000)).status_code == 200
    assert stack.http.post("/v1/predict", content=bytes(60_000_000)).status_code == 413
    assert stack.compose("logs", "proxy") == ""


def test_only_the_images_that_train_hold_torch(stack):
    find = "python -c 'import importlib.util as u; print(bool(u.find_spec(\"torch\")))'"
    holders = [service for service in SERVICES if stack.shell(service, find) == "True\n"]
    assert holders == ["client", "auditor"]


def test_a_client_has_the_join_token_and_not_the_service_token(stack):
    join, service = stack.shell("aggregator", "cat /tokens/join/* /tokens/service/*").split()
    assert len(join) == len(service) == 44
    seen = stack.shell("client", "env; find /tokens -type f -exec cat {} +")
    assert join in seen
    assert service not in seen


def test_a_client_audits_itself_for_an_auditor_that_has_no_model(stack):
    assert stack.shell("auditor", "find /state -name manifest.json") == ""
    order = {"client": min(stack.models())}
    started = stack.http.post("/v1/audits", json=order).raise_for_status().json()

    def ended():
        audit = stack.http.get(f"/v1/audits/{started['id']}").json()
        return audit if audit["state"] in ("done", "failed") else None

    audit = wait_for(ended)
    assert audit["state"] == "done", audit["error"]
    assert audit["report"]["self_reported"]
    wait_for(lambda: stack.query("coinfer_audit_auc") and stack.query("coinfer_audit_failed"))


def test_a_study_that_is_sent_to_orthanc_gets_its_report_there(stack, image, tmp_path):
    added = ["pacs", "orthanc", "orthanc-proxy"]
    stack.variables["COINFER_QUIET"] = "1"
    stack.compose("--profile=pacs", "build", "pacs", "orthanc-proxy")
    stack.compose("--profile=pacs", "up", "--wait")
    url = f"http://127.0.0.1:{stack.variables['ORTHANC_PORT']}"
    password = stack.shell("orthanc", "cat /var/tmp/password").strip()
    assert httpx.get(f"{url}/studies").status_code == 401
    scan, pixels = hospital.image(1, 1), np.asarray(Image.open(io.BytesIO(image)).convert("RGB"))
    scan.set_pixel_data(pixels, "RGB", 8)
    hospital.storescu(stack.variables["ORTHANC_DICOM_PORT"], tmp_path, scan, title="ORTHANC")
    with httpx.Client(base_url=url, auth=("coinfer", password), timeout=PATIENCE) as orthanc:
        (report,) = wait_for(lambda: hospital.reports_in(orthanc))
        assert len(orthanc.get("/studies").json()) == 1
    (expected,) = stack.http.post("/v1/predict", content=image).json()["predictions"]
    assert hospital.decisions(report) == {expected["label"]: expected["decision"]}
    wait_for(lambda: stack.query('coinfer_pacs_passed_over_total{reason="no_image"} == 1'))
    assert stack.shell("pacs", "id -u") == stack.shell("orthanc", "id -u") == "10001\n"

    # Its own host, which is not Orthanc, is a stranger to the adapter.
    (container,) = json.loads(stack.docker("inspect", *stack.containers("pacs")))
    address = container["NetworkSettings"]["Networks"]["coinfer-test_dicom"]["IPAddress"]
    assert "Rejected" in hospital.call("echoscu", "-aec", "COINFER", address, 11112).stderr
    stack.compose("--profile=pacs", "rm", "--stop", "--force", *added)
    # It would go on scraping the adapter's address, which the next container gets.
    stack.compose("restart", "prometheus")

    def is_back():
        with suppress(httpx.TransportError):
            return stack.prometheus.get("/-/ready").is_success

    wait_for(is_back)
    stack.wait_until_watched(12)


def test_a_promoted_snapshot_outlasts_a_restart_of_the_aggregator_and_a_client(stack, image):
    def snapshot(*arguments):
        result = run("snapshot", *arguments, "--json", "--url", stack.url)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def whole_answer():
        reply = stack.http.post("/v1/predict", content=image).json()
        return (reply.get("answered"), reply.get("calibration")) == (12, "current") and reply

    digest = snapshot("create", "v1")["digest"]
    snapshot("promote", "v1")
    before = wait_for(whole_answer)
    stack.docker("restart", *stack.containers("aggregator"), stack.containers("client")[0])
    after = wait_for(whole_answer)
    assert before["snapshot"] == after["snapshot"] == "v1"
    assert (snapshot("show", "v1")["digest"], after["cohort_id"]) == (digest, before["cohort_id"])
    probabilities = [reply["predictions"][0]["probabilities"] for reply in (before, after)]
    assert probabilities[1] == pytest.approx(probabilities[0], abs=1e-5)
    snapshot("promote", "live")
    snapshot("remove", "v1")
    stack.wait_until_ready(12)


def test_clients_come_and_go_under_load_and_a_replacement_takes_over_a_model(stack, image):
    with Load([stack.url] * 2, image, pause=0.2) as load:
        stack.scale(clients=15)
        stack.wait_until_ready(15)
        load.wait(5, answered=15)
        stack.wait_until_watched(15)
        models, victim = stack.models(), stack.containers("client")[0]

        stack.docker("kill", victim)
        load.wait(5, answered=14)
        stack.wait_until_watched(14)

        stack.docker("rm", victim)
        before = set(stack.containers("client"))
        stack.scale(clients=15)
        load.wait(5, answered=15)
    (replacement,) = set(stack.containers("client")) - before
    assert stack.models() == models
    log = subprocess.run(["docker", "logs", replacement], capture_output=True, text=True).stderr
    assert "serving" in log
    assert "training" not in log


def test_a_second_aggregator_is_found_by_name_and_outlives_the_first(stack, image):
    (first,) = stack.containers("aggregator")
    with Load([stack.url] * 2, image, pause=0.2) as load:
        stack.scale(clients=15, aggregators=2)
        stack.wait_until_watched(15, aggregators=2)
        busy = 'coinfer_aggregator_requests_total{route="Query"}'
        wait_for(lambda: len(stack.query(busy)) == 2)
        stack.docker("kill", first)
        load.wait(20, answered=15)
        stack.wait_until_watched(15)


def test_every_query_of_the_dashboard_has_data_and_every_alert_evaluates(stack):
    stack.http.post("/v1/predict", content=b"no image, so that there is an error to plot")
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    waiting = {
        target["expr"].replace("$__rate_interval", "5m")
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }

    def all_have_data():
        for expression in list(waiting):
            if any(each["value"][1] != "NaN" for each in stack.query(expression)):
                waiting.remove(expression)
        return not waiting

    try:
        wait_for(all_have_data)
    finally:
        assert not waiting
    (group,) = stack.prometheus.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}


def test_a_second_start_trains_nothing_and_a_key_closes_the_gateway(stack, image):
    first_twelve = dict(sorted(stack.models().items())[:12])
    stack.compose("down")
    stack.variables["COINFER_API_KEY"] = "sesame"
    stack.http.headers["authorization"] = "Bearer sesame"
    stack.compose("up", "-d")
    stack.wait_until_ready(12)
    assert stack.models() == first_twelve
    assert "training" not in stack.compose("logs", "client")
    assert httpx.post(f"{stack.url}/v1/predict", content=image).status_code == 401
