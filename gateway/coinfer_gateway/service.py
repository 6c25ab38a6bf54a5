"""A gateway from start to stop."""

import asyncio
import contextlib
import logging

import uvicorn

from coinfer.addresses import join_address, listen
from coinfer.lifecycle import alongside
from coinfer_gateway.app import create_app
from coinfer_gateway.gateway import Gateway
from coinfer_gateway.settings import GatewaySettings

log = logging.getLogger(__name__)
_GRACE_SECONDS = 15


class _Server(uvicorn.Server):
    def capture_signals(self) -> contextlib.nullcontext[None]:  # type: ignore[override]
        """Signals reach every service in the same way, through its `stop` event."""
        return contextlib.nullcontext()


async def serve(settings: GatewaySettings, stop: asyncio.Event) -> None:
    settings.refuse_unguarded(api_key=settings.api_key)
    gateway = Gateway(settings)
    config = uvicorn.Config(
        create_app(gateway),
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = _Server(config)

    async def stop_server() -> None:
        await stop.wait()
        server.should_exit = True

    with listen(settings.host, settings.port) as socket:
        log.info(
            "gateway listens on http://%s", join_address(settings.host, socket.getsockname()[1])
        )
        async with alongside(stop, gateway.aggregators.follow(), stop_server()):
            await server.serve([socket])
    log.info("gateway stopped")
