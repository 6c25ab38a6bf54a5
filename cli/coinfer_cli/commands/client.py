from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer.learning.settings import Training
from coinfer.privacy.defences import Defence
from coinfer.simulation.partitions import Partition
from coinfer_client.service import serve
from coinfer_client.settings import ClientSettings


def command(
    settings: ClientSettings, training: Training, partition: Partition, defence: Defence
) -> None:
    """Train on --data, or take a finished --model, and answer the network's queries.

    With --shards, --alpha or --partition it is one client of a simulated network, and trains on
    its slot's share of the data.
    """
    run_service(partial(serve, settings, training, partition, defence))
