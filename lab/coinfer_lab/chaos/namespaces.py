"""A private network: a bridge in this process's namespace, and a namespace for each machine.

Nothing in it has a route out, and it vanishes with the last of its processes.
"""

import os
import shutil
import subprocess
import sys

from coinfer.errors import Unavailable

_INSIDE = "COINFER_OWN_NAMESPACE"
_UNSHARE = ["unshare", "--user", "--map-root-user", "--net"]
_NOBODY = "02:00:00:00:00:01"


def isolate() -> None:
    """Run this command again in new user and network namespaces, which needs no privileges."""
    if os.environ.get(_INSIDE) == str(os.getpid()):
        _ip("link set lo up", "link add hub type bridge", "addr add 10.0.0.1/24 dev hub")
        return _ip("link set hub up")
    trial = [*_UNSHARE, "ip", "link", "add", "type", "veth"]
    found = all(map(shutil.which, ["unshare", "nsenter", "ip"]))
    if not found or subprocess.run(trial, capture_output=True).returncode:
        raise Unavailable(
            "cannot make network namespaces; this needs Linux with util-linux and iproute2, "
            "and user namespaces allowed"
        )
    os.environ[_INSIDE] = str(os.getpid())
    os.execvp("unshare", [*_UNSHARE, sys.executable, *sys.orig_argv[1:]])


def _ip(*commands: str, within: tuple[str, ...] = ()) -> None:
    subprocess.run([*within, "ip", "-batch", "-"], input="\n".join(commands).encode(), check=True)


class Machine:
    def __init__(self, number: int) -> None:
        self.address = f"10.0.0.{number + 2}"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout
        self._holder.stdout.readline()
        self.enter = ("nsenter", "--net", f"--target={self._holder.pid}")
        """Put before a command, to run it on this machine."""
        _ip(
            f"link add port{number} type veth peer name eth0 netns {self._holder.pid}",
            f"link set port{number} master hub up",
        )
        own = "link set lo up", f"addr add {self.address}/24 dev eth0", "link set eth0 up"
        _ip(*own, within=self.enter)

    def drop_packets_to(self, other: "Machine") -> None:
        """They go to a hardware address that nobody has, so the sender learns nothing."""
        entry = f"neigh replace {other.address} lladdr {_NOBODY} dev eth0 nud permanent"
        _ip(entry, within=self.enter)

    def deliver_packets_to(self, other: "Machine") -> None:
        _ip(f"neigh del {other.address} dev eth0", within=self.enter)

    def close(self) -> None:
        self._holder.communicate()
