"""HTTP by hand, for requests that no client library would send."""

import contextlib
import http.client
import socket

from tests.network import PATIENCE


def connect(network):
    return socket.create_connection(("127.0.0.1", int(network.url.split(":")[2])), PATIENCE)


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.text = reply.read().decode()
    return reply


def exchange(network, request):
    with connect(network) as connection:
        with contextlib.suppress(ConnectionError):
            connection.sendall(request)
        return reply_on(connection)
