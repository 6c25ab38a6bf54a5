"""Limits on a connection, which hold before a request reaches the application.

uvicorn by itself reads headers of any size, and waits for a silent caller for ever.
"""

import asyncio
import contextlib
import resource
import time

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from coinfer.errors import CoinferError, Overloaded, TooLarge
from coinfer_gateway.responses import error_response

MAX_CONNECTIONS = 4096
MAX_HEAD_BYTES = 64 * 1024
PATIENCE_SECONDS = 10.0
"""For a request's headers, and for each further step of its body or of a reply being read."""
_STEP_BYTES = 32 * 1024


class Connection(HttpToolsProtocol):
    _overhead = 0
    """Bytes received since the last request or piece of a body: headers, or chunk trailers."""
    _step = 0
    _receiving = True
    _advanced_at = 0.0
    _unread = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._advanced_at = time.monotonic()
        if len(self.connections) > MAX_CONNECTIONS:
            self._refuse(Overloaded("the gateway has too many connections; try again in a second"))

    def data_received(self, data: bytes) -> None:
        if not self._receiving:
            self._receiving, self._advanced_at = True, time.monotonic()
        self._overhead += len(data)
        super().data_received(data)
        if self._overhead > MAX_HEAD_BYTES:
            self._refuse(TooLarge(f"the headers are over {MAX_HEAD_BYTES} bytes; send fewer"))

    def on_body(self, body: bytes) -> None:
        self._overhead = 0
        self._step += len(body)
        # The rest of a refused body is dropped for a while, so that its sender hears the refusal.
        if self._step >= _STEP_BYTES and not self.cycle.response_complete:
            self._step, self._advanced_at = 0, time.monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._overhead, self._receiving = 0, False
        super().on_message_complete()

    def close_if_stalled(self) -> None:
        unread, now = self.transport.get_write_buffer_size(), time.monotonic()
        waits_for_caller = (self._receiving and not self.flow.read_paused) or unread
        if not waits_for_caller or unread != self._unread:
            self._unread, self._advanced_at = unread, now
        elif now - self._advanced_at > PATIENCE_SECONDS:
            self.transport.abort()

    def _refuse(self, error: CoinferError) -> None:
        if not self.transport.is_closing():
            response = error_response(error)
            lines = [b"HTTP/1.1 %d Refused" % error.status, *map(b": ".join, response.raw_headers)]
            self.transport.write(b"\r\n".join([*lines, b"connection: close", b"", response.body]))
            self.transport.close()


async def sweep(server: ServerState) -> None:
    """One look a second at all connections costs less than a timer for each request."""
    while True:
        await asyncio.sleep(1)
        for connection in list(server.connections):
            if isinstance(connection, Connection):
                connection.close_if_stalled()


def allow_many_files() -> None:
    """The usual limit of 1024 open files would be met before the limit on connections."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (max(soft, min(2 * MAX_CONNECTIONS, hard)), hard)
        )
