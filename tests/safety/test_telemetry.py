"""A whole network, traced in a namespace of its own, calls only what docs/security.md lists."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from coinfer.telemetry import OPT_OUTS
from tests.network import COINFER, PATIENCE, environment

ISOLATED = ["unshare", "--user", "--map-root-user", "--net"]
TRACED = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,sendto,sendmmsg"]
SCENARIO = """
ip link set lo up
{coinfer} up --clients 2 --epochs 1 --state state >up.out &
until grep -q '^ready: ' up.out; do kill -0 $! && sleep 0.2 || exit 1; done
{coinfer} predict state/samples/*/07-7.png && {coinfer} audit client-00
status=$?
kill $! && wait $!
exit $status
"""


def careless_environment(home):
    """As on a machine where nobody has opted out of anything."""
    inherited = {k: v for k, v in environment().items() if k not in OPT_OUTS}
    return {k: v for k, v in inherited.items() if not k.startswith("XDG_")} | {"HOME": str(home)}


def addresses(trace, calls):
    pattern = rf'(?:{calls})\(.*sin6?_port=htons\((\d+)\).*?"([\d.:a-f]+)"'
    return {(host.removeprefix("::ffff:"), int(port)) for port, host in re.findall(pattern, trace)}


@pytest.mark.slow
def test_a_network_calls_only_its_own_services_and_leaves_its_home_empty(tmp_path):
    tools = all(map(shutil.which, ["unshare", "strace", "ip"]))
    if not tools or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and user namespaces")
    (home := tmp_path / "home").mkdir()
    scenario = SCENARIO.format(coinfer=shlex.join(COINFER))
    result = subprocess.run(
        [*ISOLATED, *TRACED, "-o", "trace", "sh", "-c", scenario],
        cwd=tmp_path,
        env=careless_environment(home),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert result.returncode == 0, result.stderr
    called = addresses((tmp_path / "trace").read_text(), "connect|sendto|sendmmsg")
    assert ("127.0.0.1", 8000) in called
    assert {host for host, _ in called} <= {"127.0.0.1", "::1"}
    assert 53 not in {port for _, port in called}, "a name was looked up"
    assert list(home.rglob("*")) == []


def test_the_hubs_client_is_opted_out_by_importing_coinfer(tmp_path):
    pytest.importorskip("huggingface_hub")
    check = "import coinfer, huggingface_hub.constants as c; assert c.HF_HUB_DISABLE_TELEMETRY"
    subprocess.run([sys.executable, "-c", check], env=careless_environment(tmp_path), check=True)
