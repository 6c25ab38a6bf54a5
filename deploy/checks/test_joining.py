"""The commands of docs/joining.md, word for word, on two hosts that are network namespaces."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.colours import colour_folder, png
from tests.network import PATIENCE, environment, wait_for

PAGE = Path(__file__).parents[2] / "docs/joining.md"

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2"
)


def ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


class Host:
    def __init__(self, folder):
        folder.mkdir()
        self.folder = folder
        self.namespace = f"coinfer-{os.getpid()}-{folder.name}"
        self._log = folder.with_suffix(".log")
        self._shells = []

    @property
    def log(self):
        return self._log.read_text()

    def run(self, commands):
        """What ends in `&` goes on until `close`."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with self._log.open("a") as log:
            shell = subprocess.Popen(
                ["ip", "netns", "exec", self.namespace, "sh", "-ec", commands],
                cwd=self.folder,
                env=environment(PATH=path, COINFER_EPOCHS="10", SSL_CERT_FILE="fullchain.pem"),
                stdout=log,
                stderr=log,
                process_group=0,
            )
        self._shells += [shell] if "&\n" in commands else []
        assert shell.wait(PATIENCE) == 0, self.log

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log or "error:" in self.log)
        assert text in self.log, self.log

    def close(self):
        for shell in self._shells:
            os.killpg(shell.pid, signal.SIGTERM)
        ip("netns", "delete", self.namespace)


@pytest.fixture
def hosts(tmp_path):
    hosts = operator, member = Host(tmp_path / "operator"), Host(tmp_path / "member")
    for host in hosts:
        ip("netns", "add", host.namespace)
    try:
        peer = ["peer", "name", "wire", "netns", member.namespace]
        ip("-n", operator.namespace, "link", "add", "wire", "type", "veth", *peer)
        for number, host in enumerate(hosts, 1):
            ip("-n", host.namespace, "address", "add", f"192.0.2.{number}/24", "dev", "wire")
            for link in ("lo", "wire"):
                ip("-n", host.namespace, "link", "set", link, "up")
        yield hosts
    finally:
        for host in hosts:
            host.close()


@pytest.mark.parametrize(
    ("way", "credential", "asking"),
    [("a token", "join-token", ""), ("a certificate", "north", "--ca north/ca.crt")],
)
def test_an_organisation_joins_as_the_page_says(hosts, way, credential, asking):
    operator, member = hosts
    section = PAGE.read_text().split(f"## With {way}\n")[1].split("\n## ")[0]
    join, start = re.findall(r"(?s)```sh\n(.*?)```", section)
    colour_folder(member.folder / "photos", ["red", "blue"], images=20)
    (operator.folder / "photo.png").write_bytes(png("blue"))
    operator.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=operator -out fullchain.pem "
        "-keyout privkey.pem -addext subjectAltName=IP:192.0.2.1"
    )
    member.run(
        "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; "
        "policy drop; }; add rule inet wall in ct state established accept'"
    )

    operator.run(start)
    operator.wait_for_log("following")
    files = [credential, "fullchain.pem"]
    subprocess.run(["cp", "-r", *files, member.folder], cwd=operator.folder, check=True)
    member.run(join)
    operator.wait_for_log("'north' serves the model")
    url = f"http{'s' if asking else ''}://localhost:8000"
    operator.run(f"coinfer predict photo.png --url {url} {asking}")

    assert re.search(r"photo\.png\W+blue", operator.log), operator.log
