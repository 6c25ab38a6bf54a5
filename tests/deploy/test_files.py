"""The deployment files name options and series by text, and nothing else notices a renaming."""

import re
from pathlib import Path

import httpx
import pytest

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
