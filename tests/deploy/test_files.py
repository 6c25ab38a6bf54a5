"""The deployment files name options and series by text, and nothing else notices a renaming."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from coinfer.transport.addresses import free_port
from coinfer_cli.main import build
from tests.pacs.hospital import idle_adapter

ROOT = Path(__file__).parents[2]
SERVICES = ["client", "aggregator", "gateway", "auditor"]


def options_of(service):
    return {parameter.envvar for parameter in build([service]).commands[service].params}


def variables_in(text):
    return set(re.findall(r"COINFER_[A-Z0-9_]+", re.sub(r"labels: .*", "", text)))


@pytest.mark.parametrize("service", SERVICES)
def test_compose_and_kubernetes_set_only_options_that_the_service_has(service):
    compose = re.search(rf"(?ms)^  {service}:$.*?^$", (ROOT / "compose.yaml").read_text())[0]
    manifest = (ROOT / f"deploy/kubernetes/{service}.yaml").read_text()
    kustomization = (ROOT / "deploy/kubernetes/kustomization.yaml").read_text()
    literals = "".join(re.findall(rf"name: {service}\n\s+literals: .*", kustomization))
    for text in (compose, manifest + literals):
        assert variables_in(text)
        assert variables_in(text) <= options_of(service)


def test_compose_sets_only_options_that_the_adapter_has():
    pytest.importorskip("highdicom")
    compose = re.search(r"(?ms)^  pacs:$.*?^$", (ROOT / "compose.yaml").read_text())[0]
    assert set() < variables_in(compose) <= options_of("pacs")


def test_only_a_service_that_is_waited_for_to_exit_goes_without_a_health_check():
    """`docker compose up --wait` fails on any other."""
    text = (ROOT / "compose.yaml").read_text()
    blocks = re.findall(r"(?ms)^(?:  |x-)([\w-]+):(?: &[\w-]+)?$(.*?)^$", text)
    unchecked = {name for name, block in blocks if "disable: true" in block}
    assert unchecked == set(re.findall(r"(\w+): {condition: service_completed", text))
    proxies = [block for _, block in blocks if "<<: *proxy" in block]
    assert len(proxies) == 3
    for block in proxies:
        (port,) = re.findall(r'probe, proxy, ("\d+")', block)
        assert port in re.search("command: .*", block)[0]


def test_a_proxy_is_healthy_only_while_a_server_answers_on_its_port(colours):
    def probe(port):
        command = [sys.executable, ROOT / "deploy/probe.py", "proxy", str(port)]
        return subprocess.run(command, capture_output=True).returncode

    assert (probe(httpx.URL(colours.url).port), probe(free_port())) == (0, 1)


def test_alerts_and_the_dashboard_read_only_series_that_services_have(colours, network):
    aggregator, _, client, *_ = colours.services
    services = aggregator, client, idle_adapter(network)
    pages = [f"http://127.0.0.1:{each.option('--metrics-port')}" for each in services]
    served = "".join(httpx.get(f"{url}/metrics").text for url in [*pages, colours.url])
    offered = set(re.findall(r"# TYPE (\w+)", served))
    files = [ROOT / "deploy/prometheus/alerts.yml", ROOT / "deploy/grafana/dashboard.json"]
    text = "".join(file.read_text() for file in files)
    # The auditor's gauges need a finished audit: deploy/checks/test_compose.py reads those.
    read = re.findall(r"\b(coinfer_(?!audit_)\w+?)(?:_bucket|_sum|_count)?\b", text)
    assert len(set(read)) > 8
    assert set(read) <= offered
