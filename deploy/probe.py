"""The images' health check: `python -m probe grpc|http|pacs|proxy` fails unless it lives.

It runs in every container all day, so it imports neither coinfer nor protobuf.
"""

import os
import sys

_SECONDS = 10
_SERVING = b"\x08\x01"
"""`HealthCheckResponse(status=SERVING)` on the wire."""


def grpc_is_alive(address: str) -> bool:
    import grpc

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        reply: bytes = channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=_SECONDS)
    return reply == _SERVING


def http_status(address: str) -> int:
    from http.client import HTTPConnection

    connection = HTTPConnection(address, timeout=_SECONDS)
    connection.request("GET", "/healthz")
    return connection.getresponse().status


def http_is_alive(address: str) -> bool:
    return http_status(address) == 200


def listens(address: str) -> bool:
    """All that can be seen of a service under TLS without a certificate."""
    import socket

    host, port = address.split(":")
    with socket.create_connection((host, int(port)), _SECONDS):
        return True


if __name__ == "__main__":
    if sys.argv[1] == "proxy":
        # A port follows. A proxy says nothing itself, so even a call for a password came through.
        sys.exit(http_status(f"127.0.0.1:{sys.argv[2]}") >= 500)
    if sys.argv[1] == "pacs":
        sys.exit(not http_is_alive(f"127.0.0.1:{os.environ['COINFER_METRICS_PORT']}"))
    kind = "tls" if os.environ.get("COINFER_TLS") else sys.argv[1]
    is_alive = {"grpc": grpc_is_alive, "http": http_is_alive, "tls": listens}[kind]
    sys.exit(not is_alive(f"127.0.0.1:{os.environ['COINFER_PORT']}"))
