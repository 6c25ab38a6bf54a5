"""The manifests against a real API server, etcd and controllers. There is no node to run a pod.

It needs etcd, kube-apiserver, kube-controller-manager, kubectl and openssl on the PATH.
"""

import contextlib
import json
import secrets
import subprocess
from pathlib import Path

import pytest

from coinfer.transport.addresses import free_port
from tests.network import wait_for

MANIFESTS = Path(__file__).parents[1] / "kubernetes"
PODS = {"client": 12, "aggregator": 2, "gateway": 2, "auditor": 1, "prometheus": 1}


class Cluster:
    def __init__(self, config):
        self._command = ["kubectl", f"--kubeconfig={config}", f"--cache-dir={config.parent}"]

    def answers(self):
        return not subprocess.run([*self._command, "get", "--raw=/readyz"]).returncode

    def kubectl(self, *arguments):
        return subprocess.check_output([*self._command, *map(str, arguments)], text=True)

    def get(self, kind, *flags):
        items = json.loads(self.kubectl("get", kind, "-n=coinfer", "-o=json", *flags))["items"]
        return {item["metadata"]["name"]: item for item in items}


@contextlib.contextmanager
def running(folder, command):
    with (folder / f"{command.split()[0]}.log").open("w") as log:
        process = subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, token = tmp_path_factory.mktemp("cluster"), secrets.token_hex()
    store, peer, port = f"http://127.0.0.1:{free_port()}", free_port(), free_port()
    subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True)
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "config").write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
    etcd = f"""etcd --listen-client-urls={store} --advertise-client-urls={store}
        --listen-peer-urls=http://127.0.0.1:{peer}"""
    api_server = f"""kube-apiserver --etcd-servers={store} --cert-dir=. --token-auth-file=tokens.csv
        --bind-address=127.0.0.1 --secure-port={port} --advertise-address=127.0.0.1
        --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24
        --service-account-issuer=test --service-account-key-file=accounts.key
        --service-account-signing-key-file=accounts.key"""
    controllers = """kube-controller-manager --kubeconfig=config --secure-port=0
        --leader-elect=false
        --controllers=deployment,replicaset,statefulset,disruption,serviceaccount"""
    cluster = Cluster(folder / "config")
    with running(folder, etcd), running(folder, api_server):
        wait_for(cluster.answers)
        with running(folder, controllers):
            cluster.kubectl("apply", "-k", MANIFESTS, "--validate=strict", "--warnings-as-errors")
            wait_for(lambda: len(cluster.get("pods")) == sum(PODS.values()))
            yield cluster


def test_every_pod_is_admitted_under_the_restricted_standard_and_finds_its_settings(cluster):
    maps = cluster.get("configmaps")
    for app, count in PODS.items():
        pods = cluster.get("pods", f"-l=app={app}").values()
        assert len(pods) == count
        for spec in (pod["spec"] for pod in pods):
            (container,) = spec["containers"]
            assert container["resources"]["limits"]["memory"]
            wanted = [each["configMapRef"] for each in container.get("envFrom", [])]
            wanted += [each["configMap"] for each in spec["volumes"] if "configMap" in each]
            assert {each["name"] for each in wanted} <= maps.keys()


def test_each_client_has_its_own_slot_and_volume_and_only_the_join_token(cluster):
    claims = cluster.get("persistentvolumeclaims")
    for name, pod in cluster.get("pods", "-l=app=client").items():
        assert name == "client-" + pod["metadata"]["labels"]["apps.kubernetes.io/pod-index"]
        assert f"state-{name}" in claims
        (secret,) = [each["secret"] for each in pod["spec"]["volumes"] if "secret" in each]
        assert [item["key"] for item in secret["items"]] == ["join-token"]


def test_services_select_pods_that_declare_their_ports(cluster):
    for service in cluster.get("services").values():
        pod, *_ = cluster.get("pods", f"-l=app={service['spec']['selector']['app']}").values()
        declared = {port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= declared


def test_nothing_but_prometheus_is_admitted_to_a_client(cluster):
    policies = [each["spec"] for each in cluster.get("networkpolicies").values()]
    own = [p for p in policies if p["podSelector"] in ({}, {"matchLabels": {"app": "client"}})]
    assert all(list(p["podSelector"]) in ([], ["matchLabels"]) for p in policies)
    (rule,) = [rule for policy in own for rule in policy.get("ingress", [])]
    assert rule["from"] == [{"podSelector": {"matchLabels": {"app": "prometheus"}}}]
    assert [each["port"] for each in rule["ports"]] == ["metrics"]


def test_disruption_budgets_count_their_pods(cluster):
    def expected():
        return {name: each["status"]["expectedPods"] for name, each in cluster.get("pdb").items()}

    wait_for(lambda: expected() == {app: count for app, count in PODS.items() if count > 1})


def test_scaling_adds_clients_with_volumes(cluster):
    cluster.kubectl("scale", "-n=coinfer", "statefulset/client", "--replicas=15")
    wait_for(lambda: len(cluster.get("pods", "-l=app=client")) == 15)
    assert "state-client-14" in cluster.get("persistentvolumeclaims")
