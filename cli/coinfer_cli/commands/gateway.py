from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer_gateway.service import serve
from coinfer_gateway.settings import GatewaySettings


def command(settings: GatewaySettings) -> None:
    """Serve the HTTP API and the dashboard in front of one or more aggregators."""
    run_service(partial(serve, settings))
