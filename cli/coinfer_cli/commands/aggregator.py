from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer_aggregator.service import serve
from coinfer_aggregator.settings import AggregatorSettings


def command(settings: AggregatorSettings) -> None:
    """Keep the list of clients, ask them all at once, and combine their answers."""
    run_service(partial(serve, settings))
