"""A gRPC server with health checks, reflection, metrics and token checks."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import SecretStr

from coinfer.access import GrpcListener, presents
from coinfer.addresses import free_port, join_address
from coinfer.errors import Unauthorized
from coinfer.metrics import Metrics
from coinfer.rpc.channels import MAX_MESSAGE_BYTES
from coinfer.rpc.status import Context, abort

log = logging.getLogger(__name__)

Guards = Mapping[str, tuple[str, SecretStr | None]]
"""For a method's name, or "*" for all others: the name and value of the token that it wants."""


class _TokenCheck(grpc.aio.ServerInterceptor):
    """Runs on a call's headers, so that no message is read from a stranger."""

    def __init__(self, service: str, guards: Guards, metrics: Metrics) -> None:
        self._prefix = f"/{service}/"
        self._guards = guards
        self._metrics = metrics

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        path = handler_call_details.method
        name, token = self._guards.get(path.removeprefix(self._prefix), self._guards["*"])
        header = dict(handler_call_details.invocation_metadata or ()).get("authorization")
        if not path.startswith(self._prefix) or token is None or presents(header, token):
            return await continuation(handler_call_details)

        async def refuse(requests: object, context: Context) -> None:
            self._metrics.record("refused", Unauthorized.status, 0)
            await abort(context, Unauthorized(f"the {name} is missing or wrong; ask the operator"))

        return grpc.stream_stream_rpc_method_handler(refuse)


class Server:
    """Health of "" says that the process lives; health of the service, that it can answer."""

    def __init__(
        self, service: str, settings: GrpcListener, metrics: Metrics, guards: Guards
    ) -> None:
        self._service = service
        self._settings = settings
        self._metrics = metrics
        self._health = health.aio.HealthServicer()  # type: ignore[attr-defined]
        guarded = any(token for _, token in guards.values())
        self.grpc = grpc.aio.server(
            interceptors=[_TokenCheck(service, guards, metrics)] if guarded else [],
            options=[
                ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                # Otherwise a second server binds a port in use without an error.
                ("grpc.so_reuseport", 0),
            ],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self.grpc)
        names = [service, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, self.grpc)

    async def start(self) -> int:
        """Listen, and return the port. Add the servicer to `grpc` first."""
        host, port = self._settings.host, self._settings.port
        free_port(host, port)
        metrics_url = self._metrics.serve(host, self._settings.metrics_port)
        port = self.grpc.add_insecure_port(join_address(host, port))
        await self.set_ready(False)
        await self.grpc.start()
        log.info(
            "%s listens on %s; metrics: %s", self._service, join_address(host, port), metrics_url
        )
        return port

    async def set_ready(self, ready: bool) -> None:
        states = health_pb2.HealthCheckResponse
        await self._health.set(self._service, states.SERVING if ready else states.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give those in flight `grace` seconds to finish."""
        await self._health.enter_graceful_shutdown()
        await self.grpc.stop(grace)
        log.info("%s stopped", self._service)
