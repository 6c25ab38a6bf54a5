"""The side that listens: C-ECHO, and C-STORE into the spool."""

import io
import socket
import threading
import time
import zlib
from contextlib import closing, suppress
from itertools import accumulate, islice
from socketserver import BaseServer
from typing import Any, cast

from pydicom.filereader import read_dataset
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, _config, evt
from pynetdicom.association import Association
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.events import Event
from pynetdicom.pdu import A_ASSOCIATE_RJ
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import RequestHandler, ThreadedAssociationServer

from coinfer.errors import Overloaded, TooLarge
from coinfer.transport.addresses import listen
from coinfer_pacs.instances import Instance, read_header
from coinfer_pacs.intake import Connection, Memory, check_size, cut_off, inflated
from coinfer_pacs.metrics import PacsMetrics
from coinfer_pacs.peers import Trust
from coinfer_pacs.privacy import describe, warn
from coinfer_pacs.routing import Router, never_asked
from coinfer_pacs.spool import Spool

STORED, OUT_OF_RESOURCES, INVALID, UNREADABLE = 0x0000, 0xA700, 0xA900, 0xC000
_AS_HTTP = {STORED: 200, OUT_OF_RESOURCES: 429, INVALID: 400, UNREADABLE: 400}
_HEADER_BYTES = 2**22
_SENDERS = 16


class Receiver:
    def __init__(self, spool: Spool, router: Router, metrics: PacsMetrics) -> None:
        self._spool, self._router, self._metrics = spool, router, metrics
        self._copying = threading.Lock()
        """An instance is copied and inflated on its way to the disk, so one goes at a time."""

    def listen(self, host: str, port: int, title: str, trust: Trust) -> ThreadedAssociationServer:
        # Every storage class, private ones too, in the transfer syntax that the sender prefers.
        _config.UNRESTRICTED_STORAGE_SERVICE = True
        _config.LOG_HANDLER_LEVEL = "none"
        entity, metrics, memory, ended = AE(title), self._metrics, Memory(), self._ended
        entity.add_supported_context(Verification)
        entity.require_called_aet, entity.maximum_associations = True, _SENDERS
        entity.maximum_pdu_size = 2**17

        class Guard(RequestHandler):
            """A stranger's bytes are never parsed, and it takes no trusted sender's place."""

            def handle(self) -> None:
                if (sender := self.client_address[0]) not in trust:
                    metrics.record("associate", 403, 0)
                    warn(f"refused {sender}; if it may send, add it to --trust")
                    return _reject(self.request)
                with Connection(self.request, memory) as self.request:
                    self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    # Or a sender that dies in the middle of a message holds its place for ever.
                    self.request.settimeout(entity.network_timeout)
                    try:
                        super().handle()
                        self.request.association.join()
                        ended(self.request)
                    finally:
                        memory.free(self.request)

        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, _introduce),
            (evt.EVT_REQUESTED, _prefer_standard_syntaxes),
            (evt.EVT_REJECTED, self._rejected),
            (evt.EVT_C_STORE, self._store, [memory]),
        ]
        listen(host, port).close()
        server = entity.make_server(
            (host, port),
            evt_handlers=handlers,
            server_class=ThreadedAssociationServer,
            request_handler=Guard,
        )
        server.daemon_threads = True
        server.socket.listen(128)  # type: ignore[union-attr]
        return server

    def _rejected(self, event: Event) -> None:
        self._metrics.record("associate", 400, 0)
        warn(
            f"refused {event.assoc.requestor.address}, which did not call "
            f"{event.assoc.ae.ae_title}, or came while {_SENDERS} others were sending"
        )

    def _ended(self, connection: Connection) -> None:
        """An instance that did not arrive whole is missing from its study, whoever broke off."""
        if connection.refusal:
            self._metrics.record("store", connection.refusal.status, 0)
            warn(f"cut off an instance, as {connection.refusal}")
        association = connection.association
        # An association is part of a cycle, and would keep this until the next collection.
        message, association.dimse.message = association.dimse.message, None
        if message and message.data_set:
            contexts = {each.context_id: each for each in association.accepted_contexts}
            with suppress(Exception):
                syntax = contexts[message.context_id].transfer_syntax[0]
                self._miss(message.data_set, syntax)

    def _miss(self, data_set: io.BytesIO, syntax: UID) -> None:
        """Mark an instance as refused, by the tags at its start."""
        data_set.seek(0)
        start = data_set.read(_HEADER_BYTES)
        header = read_dataset(
            io.BytesIO(b"".join(islice(inflated(start), 16)) if syntax.is_deflated else start),
            syntax.is_implicit_VR,
            syntax.is_little_endian,
            stop_when=lambda tag, *_: tag.group > 0x0028,
        )
        if self._router.task_of(instance := Instance.of(header)) is not None:
            self._spool.mark_refused(instance)

    def _store(self, event: Event, memory: Memory) -> int:
        started, syntax = time.monotonic(), event.context.transfer_syntax
        data_set = cast(io.BytesIO, cast(C_STORE, event.request).DataSet)
        try:
            if syntax == DeflatedExplicitVRLittleEndian:
                for size in accumulate(map(len, inflated(data_set.getvalue()))):
                    check_size(size)
            with self._copying:
                status = self.take(event.encoded_dataset())
        except (TooLarge, zlib.error):
            warn("refused a deflated instance that is damaged, or too large once inflated")
            status = UNREADABLE
            with suppress(Exception):
                self._miss(data_set, syntax)
        finally:
            data_set.close()
            memory.free(_connection(event.assoc))
        self._metrics.record("store", _AS_HTTP[status], time.monotonic() - started)
        return status

    def take(self, content: bytes) -> int:
        """The status with which to answer the sender of this file."""
        try:
            instance = Instance.of(read_header(io.BytesIO(content)))
        except Exception:
            warn("refused an instance whose tags cannot be read")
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
                warn(f"refused an image: {describe(error)}")
        else:
            warn("refused an image whose UIDs are missing or invalid")
        self._spool.mark_refused(instance)
        return status


def hang_up(server: ThreadedAssociationServer) -> None:
    """pynetdicom's own `shutdown` would wait for a sender that has stalled."""
    BaseServer.shutdown(server)
    for association in server.active_associations:
        if connection := _connection(association):
            cut_off(connection)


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


def _connection(association: Association) -> Connection | None:
    """None once it is closed."""
    return cast(Connection | None, association.dul.socket and association.dul.socket.socket)


def _introduce(event: Event) -> None:
    if connection := _connection(event.assoc):
        connection.association = event.assoc


def _prefer_standard_syntaxes(event: Event) -> None:
    for context in event.assoc.requestor.requested_contexts:
        context.transfer_syntax.sort(key=lambda syntax: syntax not in ALL_TRANSFER_SYNTAXES)
