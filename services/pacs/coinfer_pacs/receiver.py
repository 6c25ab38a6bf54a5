"""The side that listens: C-ECHO, and C-STORE into the spool."""

import io
import logging
import socket
import struct
import time
from contextlib import closing, suppress
from functools import lru_cache
from socketserver import BaseServer
from typing import Any

from pydicom.filereader import read_dataset
from pydicom.uid import UID
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, _config, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from coinfer.errors import Overloaded
from coinfer.transport.addresses import listen
from coinfer_pacs.instances import Instance, read_header
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Trust
from coinfer_pacs.privacy import describe
from coinfer_pacs.routing import Router, never_asked
from coinfer_pacs.spool import Spool

log = logging.getLogger(__name__)

STORED, OUT_OF_RESOURCES, INVALID, UNREADABLE = 0x0000, 0xA700, 0xA900, 0xC000
_AS_HTTP = {STORED: 200, OUT_OF_RESOURCES: 429, INVALID: 400, UNREADABLE: 400}
MOST_BYTES = 2_000_000_000
"""Of one instance, which is held in memory until it is whole."""
_HEADER_BYTES = 2**22
_SENDERS = 16


class Receiver:
    def __init__(self, spool: Spool, router: Router, metrics: PacsMetrics) -> None:
        self._spool, self._router, self._metrics = spool, router, metrics

    def listen(self, host: str, port: int, title: str, trust: Trust) -> ThreadedAssociationServer:
        # Every storage class, private ones too, in the transfer syntax that the sender prefers.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        _config.LOG_HANDLER_LEVEL = "none"
        entity, metrics = AE(title), self._metrics
        entity.add_supported_context(Verification)
        entity.require_called_aet, entity.maximum_associations = True, _SENDERS
        entity.maximum_pdu_size = 2**17

        class Guard(RequestHandler):
            """A stranger's bytes are never parsed, and it takes no trusted sender's place."""

            def handle(self) -> None:
                if self.client_address[0] in trust:
                    self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # Or a sender that dies in the middle of a message holds its place for ever.
                    self.request.settimeout(entity.network_timeout)
                    return super().handle()
                metrics.record("associate", 403, 0)
                _warn(f"refused {self.client_address[0]}; if it may send, add it to --trust")
                _reject(self.request)

        handlers: list[Any] = [
            (evt.EVT_REQUESTED, _prefer_standard_syntaxes),
            (evt.EVT_REJECTED, self._rejected),
            (evt.EVT_DATA_RECV, self._limit_size),
            (evt.EVT_C_STORE, self._store),
        ]
        listen(host, port).close()
        server = entity.make_server(
            (host, port),
            evt_handlers=handlers,
            server_class=ThreadedAssociationServer,
            request_handler=Guard,
        )
        server.socket.listen(128)  # type: ignore[union-attr]
        return server

    def _rejected(self, event: Event) -> None:
        self._metrics.record("associate", 400, 0)
        _warn(
            f"refused {event.assoc.requestor.address}, which did not call "
            f"{event.assoc.ae.ae_title}, or came while {_SENDERS} others were sending"
        )

    def _limit_size(self, event: Event) -> None:
        message = event.assoc.dimse.message
        if not (message and message.data_set and message.data_set.tell() > MOST_BYTES):
            return
        _warn(f"cut off an instance of over {MOST_BYTES / 1e9:g} GB")
        with suppress(Exception):
            start = io.BytesIO(message.data_set.getbuffer()[:_HEADER_BYTES])
            contexts = {each.context_id: each for each in event.assoc.accepted_contexts}
            syntax = contexts[message.context_id].transfer_syntax[0]
            header = read_dataset(
                start,
                syntax.is_implicit_VR,
                syntax.is_little_endian,
                stop_when=lambda tag, *_: tag.group > 0x0028,
            )
            if self._router.task_of(instance := Instance.of(header)) is not None:
                self._spool.mark_refused(instance)
        _cut_off(event.assoc)

    def _store(self, event: Event) -> int:
        started = time.monotonic()
        status = self.take(event.encoded_dataset())
        self._metrics.record("store", _AS_HTTP[status], time.monotonic() - started)
        return status

    def take(self, content: bytes) -> int:
        """The status with which to answer the sender of this file."""
        try:
            instance = Instance.of(read_header(io.BytesIO(content)))
        except Exception:
            _warn("refused an instance whose tags cannot be read")
            return UNREADABLE
        # Without a sound class it may be a damaged image, which must not be dropped unseen.
        if self._router.task_of(instance) is None and UID(instance.sop_class).is_valid:
            self._metrics.passed_over.labels(never_asked(instance) or "rules").inc()
            return STORED
        status = INVALID
        if instance.can_be_referenced:
            try:
                self._spool.add(instance, content)
                return STORED
            except (Overloaded, OSError) as error:
                status = OUT_OF_RESOURCES
                _warn(f"refused an image: {describe(error)}")
        else:
            _warn("refused an image whose UIDs are missing or invalid")
        self._spool.mark_refused(instance)
        return status


def hang_up(server: ThreadedAssociationServer) -> None:
    """pynetdicom's own `shutdown` would wait for a sender that has stalled."""
    BaseServer.shutdown(server)
    for association in server.active_associations:
        _cut_off(association)


def _cut_off(association: Association) -> None:
    if (link := association.dul.socket) and (connection := link.socket):
        with suppress(OSError):
            # With no reset at the close, a sender whose window is full would wait for minutes.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            connection.shutdown(socket.SHUT_RDWR)


def _warn(message: str) -> None:
    """Once a minute, as a sender may try again at once."""
    _warn_once(message, time.monotonic() // 60)


@lru_cache(256)
def _warn_once(message: str, minute: float) -> None:
    log.warning("%s", message)


def _reject(connection: socket.socket) -> None:
    rejection = A_ASSOCIATE_RJ()
    rejection.result = rejection.source = rejection.reason_diagnostic = 1
    with closing(connection), suppress(OSError):
        connection.settimeout(1)
        connection.recv(2**16)
        connection.sendall(rejection.encode())
        # Closing with the request half read would reset the connection, and lose the reply.
        for _ in range(8):
            if not connection.recv(2**16):
                break


def _prefer_standard_syntaxes(event: Event) -> None:
    for context in event.assoc.requestor.requested_contexts:
        context.transfer_syntax.sort(key=lambda syntax: syntax not in ALL_TRANSFER_SYNTAXES)
