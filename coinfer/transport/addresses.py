"""HOST:PORT addresses and the sockets behind them."""

import errno
import ipaddress
import socket

from coinfer.errors import InvalidInput


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.strip().rpartition(":")
    if not host or "/" in host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InvalidInput(f"{address!r} is not an address; write HOST:PORT, as in 127.0.0.1:50051")
    return host.strip("[]"), int(port)


def listen(host: str, port: int, flag: str = "--port") -> socket.socket:
    """A listening socket, or an error that names the flag to change."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InvalidInput(
                f"port {port} is in use; stop what listens there, or choose another {flag}"
            ) from error
        raise InvalidInput(
            f"cannot listen on {join_address(host, port)} ({error.strerror}); "
            f"check --host and {flag}"
        ) from error


def free_port(host: str = "127.0.0.1", port: int = 0, flag: str = "--port") -> int:
    """`port` if it is free, or any free one for 0."""
    with listen(host, port, flag) as probe:
        if not port:
            # Closed from this side, the port lingers. For a minute the kernel then gives it only to
            # a server that names it, and not to another process that wants any free one.
            with socket.create_connection(probe.getsockname()[:2]):
                probe.accept()[0].close()
        return int(probe.getsockname()[1])
