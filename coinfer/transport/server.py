"""A gRPC server with health checks, reflection, metrics and authentication."""

import asyncio
import logging
import secrets
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import SecretStr

from coinfer.transport.access import GrpcListener
from coinfer.transport.addresses import join_address, listen
from coinfer.transport.auth import AuthInterceptor, RequiredTokens
from coinfer.transport.channels import LONGEST_STALL, MAX_MESSAGE_BYTES, PING_MS
from coinfer.transport.metrics import Metrics
from coinfer.transport.tls.identity import Bundle, read_bundle
from coinfer.transport.tls.key_pairs import KeyPair, follow_key_pair

log = logging.getLogger(__name__)

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise a second server binds a port in use without an error.
    ("grpc.so_reuseport", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", PING_MS // 2),
    # The first bounds how long TCP waits for an acknowledgement, and the second a ping.
    ("grpc.keepalive_timeout_ms", int(1000 * LONGEST_STALL)),
    ("grpc.http2.ping_timeout_ms", int(1000 * LONGEST_STALL)),
    # By default gRPC drops calls at random once a thousand wait, as when all clients rejoin.
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]


def _grpc_server(interceptors: list[AuthInterceptor]) -> grpc.aio.Server:
    server = grpc.aio.server(interceptors=interceptors, options=_OPTIONS)
    # Stubs add each method twice. At every call gRPC would walk over all that are added this way.
    server.add_registered_method_handlers = lambda *_: None  # type: ignore[method-assign]
    return server


class Server:
    """Health of "" says that the process lives; health of the service, that it can answer."""

    def __init__(
        self,
        service: str,
        settings: GrpcListener,
        metrics: Metrics,
        tokens: RequiredTokens,
        shared: Collection[str] = (),
    ) -> None:
        self._service = service
        self._settings = settings
        self._metrics = metrics
        self._tokens = tokens
        self._health = health.aio.HealthServicer()
        self._public: list[grpc.aio.Server] = []
        self.auth = AuthInterceptor(service, tokens, settings.tls, metrics, shared)
        self.grpc = _grpc_server([] if self.auth.is_open else [self.auth])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        names = [service, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self.grpc)

    def add_public_port(
        self, port: int, flag: str, certificate: Path | None, key: Path | None
    ) -> tuple[grpc.aio.Server, AuthInterceptor]:
        """A port that asks for no certificate, and serves only the methods that `tokens` names.

        It has ordinary TLS with `certificate`, and none without, for a proxy that ends TLS.
        """
        nobodys = "right to this call on this port", SecretStr(secrets.token_hex())
        auth = AuthInterceptor(self._service, {**self._tokens, "*": nobodys}, None, self._metrics)
        server = _grpc_server([auth])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        host = self._settings.host
        listen(host, port, flag).close()
        if certificate:
            pair = follow_key_pair(certificate, key, "--join-cert and --join-key")
            self._metrics.certificates.add(lambda: pair.get().identity)
            keys = _renewable(pair.get)
            port = server.add_secure_port(join_address(host, port), keys)
        else:
            port = server.add_insecure_port(join_address(host, port))
        log.info("%s takes clients on %s", self._service, join_address(host, port))
        self._public.append(server)
        return server, auth

    async def start(self) -> int:
        """Listen, and return the port. Add the servicer to `grpc` first."""
        host, port = self._settings.host, self._settings.port
        listen(host, port).close()
        metrics_url = self._metrics.serve(host, self._settings.metrics_port)
        port = self._bind(join_address(host, port))
        self._warning = asyncio.create_task(self._metrics.certificates.run())
        await self.set_ready(False)
        for server in (*self._public, self.grpc):
            await server.start()
        log.info(
            "%s listens on %s; metrics: %s", self._service, join_address(host, port), metrics_url
        )
        return port

    def _bind(self, address: str) -> int:
        if not self._settings.tls:
            return self.grpc.add_insecure_port(address)
        self._metrics.certificates.add_folder(self._settings.tls)
        mutual = _renewable(partial(read_bundle, self._settings.tls))
        return self.grpc.add_secure_port(address, mutual)

    async def set_ready(self, ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        await self._health.set(self._service, states.SERVING if ready else states.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those in flight `grace` seconds to finish."""
        self._warning.cancel()
        await self._health.enter_graceful_shutdown()
        await asyncio.gather(*(server.stop(grace) for server in (*self._public, self.grpc)))
        log.info("%s stopped", self._service)


def _renewable(read: Callable[[], Bundle | KeyPair]) -> grpc.ServerCredentials:
    """gRPC asks before each handshake. With a `Bundle`, callers need a certificate too."""
    served = read()

    def configuration() -> grpc.ServerCertificateConfiguration:
        authority = served.authority if isinstance(served, Bundle) else None
        pair = served.key, served.certificate
        return grpc.ssl_server_certificate_configuration([pair], authority)

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal served
        before, served = served, read()
        return None if served is before else configuration()

    return grpc.dynamic_ssl_server_credentials(
        configuration(),
        if_renewed,  # type: ignore[arg-type]
        require_client_authentication=isinstance(served, Bundle),
    )
