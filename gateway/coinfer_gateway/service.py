"""A gateway from start to stop."""

import asyncio
import contextlib
import logging
import math
from pathlib import Path

import uvicorn

from coinfer.core.lifecycle import allow_files, alongside
from coinfer.core.reloading import Reloading
from coinfer.errors import InvalidInput
from coinfer.transport.addresses import join_address, listen
from coinfer.transport.tls.identity import CERTIFICATE, KEY, require_role
from coinfer.transport.tls.key_pairs import KeyPair, follow_key_pair
from coinfer_gateway.app import create_app
from coinfer_gateway.connections import MAX_CONNECTIONS, Connection, sweep
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.replication import keep_alike
from coinfer_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)
_GRACE_SECONDS = 5
"""Beyond a query's deadline, for the requests in flight at a stop."""


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """Signals reach every service in the same way, through its `stop` event."""
        return contextlib.nullcontext()


async def serve(settings: GatewaySettings, stop: asyncio.Event) -> None:
    if not settings.wants_key:
        settings.refuse_unguarded(api_key=None)
    require_role(settings.tls, "gateway")
    allow_files(2 * MAX_CONNECTIONS)
    gateway = Gateway(settings)
    certificate, key = _https_files(settings)
    config = uvicorn.Config(
        create_app(gateway),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_keep_alive=settings.keep_alive,
        ws="none",
        http=Connection,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    if settings.tls:
        gateway.metrics.certificates.add_folder(settings.tls)
    if certificate:
        _serve_https(
            config, follow_key_pair(certificate, key, "--https-cert and --https-key"), gateway
        )
    server = _Server(config)

    async def stop_server() -> None:
        await stop.wait()
        deadlines = [task.deadline for task in gateway.aggregators.statuses()]
        config.timeout_graceful_shutdown = _GRACE_SECONDS + math.ceil(max(deadlines, default=0))
        server.should_exit = True

    with listen(settings.host, settings.port) as socket:
        address = join_address(settings.host, socket.getsockname()[1])
        log.info("gateway listens on %s://%s", "https" if certificate else "http", address)
        if settings.wants_key and not (settings.service_token or settings.tls):
            log.warning(
                "a direct call to the aggregator gets round the users' keys; set --service-token"
            )
        jobs = gateway.aggregators.follow(), sweep(server.server_state), stop_server()
        following = (
            gateway.authenticator.follow(),
            gateway.encoders.follow(),
            keep_alike(gateway.aggregators),
        )
        async with alongside(stop, *jobs, *following, gateway.metrics.certificates.run()):
            await server.serve([socket])
    log.info("gateway stopped")


def _serve_https(config: uvicorn.Config, pair: Reloading[KeyPair], gateway: Gateway) -> None:
    """Each handshake takes the certificate that is in the files then."""
    gateway.metrics.certificates.add(lambda: pair.get().identity)
    config.load()
    assert config.ssl
    config.ssl.sni_callback = lambda peer, *_: setattr(peer, "context", pair.get().context)


def _https_files(settings: GatewaySettings) -> tuple[Path | None, Path | None]:
    if settings.https_key and not settings.https_cert:
        raise InvalidInput("--https-key needs its certificate; add --https-cert")
    if settings.tls and not settings.https_cert:
        return settings.tls / CERTIFICATE, settings.tls / KEY
    return settings.https_cert, settings.https_key
