"""Limits on a connection, which hold before a request reaches the application.

uvicorn by itself reads headers of any size, and waits for a silent caller for ever.
"""

import asyncio
import resource
import time
from collections import Counter

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from coinfer.core.origins import new_request_id
from coinfer.errors import CoinferError, InvalidInput, Overloaded, TooLarge
from coinfer_gateway.context import CONTEXT, CallerLeft
from coinfer_gateway.responses import error_response

MAX_CONNECTIONS = 4096
MAX_HEAD_BYTES = 64 * 1024
PATIENCE_SECONDS = 10.0
"""For a request's headers, and for each further step of its body or of a reply being read."""
_STEP_BYTES = 32 * 1024
_OWN_FILES = 128
"""Kept from callers, for the links to the aggregators, the keys and the log."""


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
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(self.connections) > min(MAX_CONNECTIONS, max(files - _OWN_FILES, files // 3)):
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.cycle and self.cycle.disconnected and (context := self.cycle.scope.get(CONTEXT)):
            context.interrupt(CallerLeft("the caller hung up"))  # type: ignore[attr-defined]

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
        if not self.pipeline:
            # A large body leaves reading paused, and a caller's hang-up would go unseen.
            self.flow.resume_reading()

    def send_400_response(self, msg: str) -> None:
        self._refuse(InvalidInput("the request is not valid HTTP; check the URL's scheme and port"))

    def close_if_stalled(self) -> None:
        unread, now = self.transport.get_write_buffer_size(), time.monotonic()
        waits_for_caller = (self._receiving and not self.flow.read_paused) or unread
        if unread != self._unread or (not waits_for_caller and self._is_busy()):
            self._unread, self._advanced_at = unread, now
        elif waits_for_caller and now - self._advanced_at > PATIENCE_SECONDS:
            self.transport.abort()

    def _make_room(self) -> None:
        """Close the longest idle connection of the address that has most, or else refuse this."""
        others = [c for c in self.connections if isinstance(c, Connection) and c is not self]
        counts = Counter(other._address() for other in others)
        ((heaviest, count),) = counts.most_common(1)
        victim = min(
            (other for other in others if other._address() == heaviest),
            key=lambda other: (other._is_busy(), other._advanced_at),
        )
        if victim._is_busy() and count <= counts[self._address()] + 1:
            self._refuse(Overloaded("the gateway has too many connections; try again in a second"))
        else:
            self.connections.discard(victim)
            victim.transport.abort()

    def _address(self) -> str:
        return self.client[0] if self.client else ""

    def _is_busy(self) -> bool:
        answering = self.cycle and not self.cycle.response_complete
        return bool(answering or self.transport.get_write_buffer_size())

    def _refuse(self, error: CoinferError) -> None:
        if not self.transport.is_closing():
            response = error_response(error)
            response.headers["x-request-id"] = request_id = new_request_id()
            if log := self.config.app.state.gateway.access_log:  # type: ignore[union-attr]
                line = {"request_id": request_id, "user": None, "address": self._address()}
                log.write(line | {"route": None, "status": error.status, "error": str(error)})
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
