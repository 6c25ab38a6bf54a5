"""Network namespaces as hosts around a router. They need no privileges, and have no way out."""

import contextlib
import shutil
import subprocess

import pytest

from tests.network import COINFER, PATIENCE, running

_HOLD = ["sh", "-c", "echo; exec cat"]
_TOOLS = ["unshare", "nsenter", "ip", "tc", "nft", "curl", "openssl", "nginx", "tinyproxy"]


class Host:
    """It has its own /etc/hosts, and no name server."""

    def __init__(self, folder, name, unshare):
        self.folder, self.name = folder, name
        self._holder = subprocess.Popen(
            [*unshare, "--net", "--mount", *_HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self._daemons = []
        self.pid = self._holder.pid
        spaces = ["--user", "--net", "--mount", "--preserve-credentials"]
        self.enter = ["nsenter", *spaces, f"--target={self.pid}", "env", "-C", str(folder)]
        self.shell(f"""
            ip link set lo up
            echo 127.0.0.1 localhost >{name}.hosts && mount --bind {name}.hosts /etc/hosts
            echo nameserver 127.0.0.1 >{name}.dns && mount --bind {name}.dns /etc/resolv.conf
        """)

    def shell(self, script):
        command = [*self.enter, "sh", "-ec", script]
        return subprocess.check_output(command, text=True, timeout=PATIENCE)

    def knows(self, name, host):
        self.shell(f"echo {host.address} {name} >>/etc/hosts")

    def filter(self, rules):
        """Add nftables rules, in a table of their own."""
        self.shell(f"nft -f - <<'END'\ntable ip coinfer {{\n{rules}\n}}\nEND")

    def daemon(self, *command):
        self._daemons.append(subprocess.Popen([*self.enter, *command]))

    def runs_coinfer(self, *variables):
        """What starts during the block runs here, with these NAME=VALUE."""
        return running(*self.enter, *variables, *COINFER)

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        self._holder.communicate()


class Router(Host):
    def __init__(self, folder):
        super().__init__(folder, "router", ["unshare", "--user", "--map-root-user"])
        self.shell("echo 1 >/proc/sys/net/ipv4/ip_forward")
        self._hosts = []

    def attach(self, name, subnet):
        """A host at SUBNET.2, on the router's interface `name`, which is SUBNET.1."""
        host = Host(self.folder, name, [*self.enter, "unshare"])
        self._hosts.append(host)
        host.address, host.router = f"{subnet}.2", f"{subnet}.1"
        self.shell(f"""
            ip link add name {name} type veth peer name eth0 netns {host.pid}
            ip address add {host.router}/24 dev {name} && ip link set dev {name} up
        """)
        host.shell(f"""
            ip address add {host.address}/24 dev eth0 && ip link set dev eth0 up
            ip route add default via {host.router}
        """)
        return host

    @contextlib.contextmanager
    def stalled(self):
        """Every packet between two hosts is lost, and neither is told."""
        chain = "chain every { type filter hook forward priority -1; policy drop; }"
        self.shell(f"echo 'table ip stall {{\n{chain}\n}}' | nft -f -")
        try:
            yield
        finally:
            self.shell("nft delete table ip stall")

    def close(self):
        for host in self._hosts:
            host.close()
        super().close()


def skip_without_namespaces():
    trial = ["unshare", "--user", "--map-root-user", "--net", "nft", "add", "table", "trial"]
    if not all(map(shutil.which, _TOOLS)) or subprocess.run(trial).returncode:
        pytest.skip(f"needs user namespaces, and {', '.join(_TOOLS)}")
