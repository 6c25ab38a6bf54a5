"""A gRPC server with health checks, reflection, metrics and a gate."""

import logging

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from coinfer.transport.access import GrpcListener
from coinfer.transport.addresses import join_address, listen
from coinfer.transport.auth import AuthInterceptor, RequiredTokens
from coinfer.transport.channels import MAX_MESSAGE_BYTES, PING_MS
from coinfer.transport.metrics import Metrics
from coinfer.transport.tls.identity import read_bundle

log = logging.getLogger(__name__)


class Server:
    """Health of "" says that the process lives; health of the service, that it can answer."""

    def __init__(
        self, service: str, settings: GrpcListener, metrics: Metrics, guards: RequiredTokens
    ) -> None:
        self._service = service
        self._settings = settings
        self._metrics = metrics
        self._health = health.aio.HealthServicer()
        self.gate = AuthInterceptor(service, guards, settings.tls, metrics)
        self.grpc = grpc.aio.server(
            interceptors=[] if self.gate.is_open else [self.gate],
            options=[
                ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                # Otherwise a second server binds a port in use without an error.
                ("grpc.so_reuseport", 0),
                ("grpc.keepalive_permit_without_calls", 1),
                ("grpc.http2.min_ping_interval_without_data_ms", PING_MS // 2),
            ],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        names = [service, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self.grpc)

    async def start(self) -> int:
        """Listen, and return the port. Add the servicer to `grpc` first."""
        host, port = self._settings.host, self._settings.port
        listen(host, port).close()
        metrics_url = self._metrics.serve(host, self._settings.metrics_port)
        port = self._bind(join_address(host, port))
        await self.set_ready(False)
        await self.grpc.start()
        log.info(
            "%s listens on %s; metrics: %s", self._service, join_address(host, port), metrics_url
        )
        return port

    def _bind(self, address: str) -> int:
        if not self._settings.tls:
            return self.grpc.add_insecure_port(address)
        own = read_bundle(self._settings.tls)
        mutual = grpc.ssl_server_credentials(
            [(own.key, own.certificate)], own.authority, require_client_auth=True
        )
        return self.grpc.add_secure_port(address, mutual)

    async def set_ready(self, ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        await self._health.set(self._service, states.SERVING if ready else states.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those in flight `grace` seconds to finish."""
        await self._health.enter_graceful_shutdown()
        await self.grpc.stop(grace)
        log.info("%s stopped", self._service)
