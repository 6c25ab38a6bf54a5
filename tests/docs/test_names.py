"""Every command, option, variable, route, series and SDK call that the manual names exists."""

import operator
import re
import shlex
from functools import cache

import httpx
import pytest

import coinfer
from coinfer.tasks.definitions import read_options
from coinfer.transport.addresses import free_port
from coinfer_cli.main import build
from coinfer_cli.options import variable_of
from tests.docs.pages import MANUAL, ROOT, blocks, name_of, read, shell_lines, spans
from tests.network import PATIENCE
from tests.pacs.hospital import idle_adapter

EVERYTHING = "\n\n".join(map(read, MANUAL))
OTHER_PROGRAMS_FLAGS = {"--no-binary"}
_COMMAND = re.compile(r"(?:^|&& )(?:\.venv/bin/)?coinfer (.*)")


@cache
def command_at(*path):
    command = build(path)
    for name in path:
        command = command.commands[name]
    return command


def split_command(words):
    """The command that the first words name, and the other words."""
    length = 2 if hasattr(command_at(words[0]), "commands") else 1
    return command_at(*words[:length]), words[length:]


def flags_of(command):
    return {
        flag
        for parameter in command.params
        for flag in (*parameter.opts, *parameter.secondary_opts)
    } | {"--help"}


@cache
def product_flags():
    paths = [
        (name, *([member] if member else []))
        for name, command in command_at().commands.items()
        for member in getattr(command, "commands", [""])
        if name not in ("experiment", "bench")
    ]
    return set().union(*(flags_of(command_at(*path)) for path in paths))


def arguments(line):
    """The words of a command, up to a redirection, a comment or the next command."""
    return shlex.split(re.split(r" (?:[>&|#])", line)[0])


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_each_command_in_a_block_is_accepted(page):
    for line in shell_lines(read(page)):
        for text in _COMMAND.findall(line):
            command, words = split_command(arguments(text))
            # This parses and converts the values, and runs nothing.
            command.make_context("coinfer", words)


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_each_command_and_flag_in_the_text_exists(page):
    for span in spans(read(page)):
        flags = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", span))
        if span.startswith("coinfer ") and "COMMAND" not in span:
            command, _ = split_command(span.split()[1:])
            assert flags <= flags_of(command), span
        elif not span.startswith(("docker ", "pip ")):
            assert flags <= product_flags() | OTHER_PROGRAMS_FLAGS, span


def test_each_variable_is_an_option():
    named = set(re.findall(r"COINFER_[A-Z_]+", EVERYTHING))
    assert named <= set(map(variable_of, product_flags())) | {"COINFER_KEY_TASKS"}


def test_each_make_target_exists():
    lines = [*shell_lines(EVERYTHING), *spans(EVERYTHING)]
    named = {target for line in lines if line.startswith("make ") for target in arguments(line)[1:]}
    targets = set(re.findall(r"(?m)^([\w-]+):", read("Makefile")))
    assert {target for target in named if "=" not in target} <= targets


def test_each_task_file_is_read(tmp_path):
    examples = [each for each in blocks(EVERYTHING, "toml") if "[[rule]]" not in each]
    assert examples
    for example in examples:
        (tmp_path / "task.toml").write_text(example)
        read_options(tmp_path / "task.toml")


def test_each_call_of_the_sdk_exists():
    calls = set(re.findall(r"network\.([\w.]+)\(", EVERYTHING))
    assert "audits.wait" in calls
    with coinfer.connect() as network:
        for call in calls:
            assert callable(operator.attrgetter(call)(network))


def test_each_route_is_served(colours):
    paths = colours.http.get("/openapi.json").json()["paths"]
    described = {re.sub(r"{\w+}", "{}", path): methods for path, methods in paths.items()}
    pattern = r"(?:(GET|PUT|POST|DELETE) )?(/(?:v\d|\w+z$|metrics|docs|openapi)\S*)"
    routes = [found.groups() for span in spans(EVERYTHING) if (found := re.match(pattern, span))]
    assert ("GET", "/v1/tasks") in routes
    for method, path in (route for route in routes if not route[1].endswith("/")):
        methods = described.get(re.sub(r"{\w+}", "{}", path), {})
        if not (method.lower() in methods if method else methods):
            reply = colours.http.request(method or "GET", path.format(model="coinfer"))
            assert reply.status_code == 200, path


def test_the_series_that_are_named_are_those_that_are_served(colours, network):
    ports = ["--port", free_port(), "--metrics-port", free_port()]
    auditor = network.start("auditor", "--aggregator", colours.address, *ports)
    auditor.wait_for_log("following")
    aggregator, _, client, *_ = colours.services
    services = aggregator, client, auditor, idle_adapter(network)
    urls = [f"http://127.0.0.1:{service.option('--metrics-port')}" for service in services]
    pages = "".join(httpx.get(f"{u}/metrics", timeout=PATIENCE).text for u in (*urls, colours.url))

    named = {
        name.replace("SERVICE", service)
        for name in re.findall(r"`(coinfer_\w+)", EVERYTHING)
        for service in ("aggregator", "client", "auditor", "gateway", "pacs")
    }
    assert named == set(re.findall(r"# TYPE (coinfer_\w+)", pages))


def test_the_alerts_that_are_named_are_those_that_are_defined():
    section = read("docs/monitoring.md").split("## Alerts")[1]
    defined = re.findall(r"alert: (\w+)", read(ROOT / "deploy/prometheus/alerts.yml"))
    assert set(re.findall(r"`([A-Z]\w+)`", section)) == set(defined)
