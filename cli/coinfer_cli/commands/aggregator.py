from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer_aggregator.service import serve
from coinfer_aggregator.settings import AggregatorSettings


def command(settings: AggregatorSettings) -> None:
    """Hold the tasks and their clients, ask those at once, and combine their answers."""
    run_service(partial(serve, settings))
