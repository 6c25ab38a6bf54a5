import pytest

from coinfer.transport.addresses import free_port, listen
from coinfer_cli.main import build
from coinfer_cli.table import COMMANDS
from tests.network import refusal, run


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["up", "--port", 0, "--data", "nowhere"], "there is no data folder or sheet 'nowhere'"),
        (["client", "--data", "empty"], "no images"),
        (["client"], "pass --data or --model"),
        (["client", "--data", "digits", "--recipe", "x"], "unknown recipe 'x'; choose one of"),
        (["client", "--data", "digits", "--aggregator", "x"], "write HOST:PORT"),
        (["aggregator", "--rule", "x"], "unknown rule 'x'; choose one of: auto"),
        (["aggregator", "--quorum", 0], "--quorum"),
        (["aggregator", "--colour"], "--colour"),
    ],
)
def test_a_mistake_gets_one_line_with_its_cause(tmp_path, arguments, words):
    (tmp_path / "empty").mkdir()
    assert words in refusal(run(*arguments, cwd=tmp_path))


@pytest.mark.parametrize(
    "command", [["up"], ["aggregator"], ["gateway"], ["client", "--data=digits"]]
)
def test_a_port_in_use_is_named_also_when_it_comes_from_the_environment(tmp_path, command):
    with listen("127.0.0.1", 0) as taken:
        port = str(taken.getsockname()[1])
        line = refusal(run(*command, cwd=tmp_path, COINFER_PORT=port))
    assert f"port {port} is in use" in line


def test_a_missing_gateway_is_named():
    url = f"http://127.0.0.1:{free_port()}"
    assert f"no gateway answers at {url}" in refusal(run("clients", "--url", url))


@pytest.mark.parametrize("path", COMMANDS)
def test_every_option_has_help_and_an_environment_variable(path):
    command = build(path.split())
    for name in path.split():
        command = command.commands[name]
    options = [option for option in command.params if option.opts[0].startswith("-")]
    assert options
    for option in options:
        assert option.help, option.name
        if option.envvar == "COINFER_KEY_TASKS":
            continue
        assert option.envvar.removeprefix("COINFER_").lower().replace("_", "-") in [
            flag[2:] for flag in option.opts
        ]
