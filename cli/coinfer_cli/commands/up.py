import sys

from coinfer.core.lifecycle import run_service
from coinfer.learning.settings import Training
from coinfer.learning.training import check_inputs
from coinfer.privacy.defences import Defence
from coinfer.simulation.partitions import DEFAULT_SHARDS, Partition
from coinfer.simulation.slots import Slot
from coinfer_cli.launcher.network import Launch
from coinfer_cli.launcher.plan import UpSettings, make_plan


def command(
    settings: UpSettings, partition: Partition, training: Training, defence: Defence
) -> None:
    """Run a whole network on this machine, each service in its own process.

    The data is divided among the clients, by default in 5 shards each. Models are kept in --state,
    so a second start trains nothing.
    """
    if not partition.resolved().partition:
        partition = partition.model_copy(update={"shards": DEFAULT_SHARDS})
    check_inputs(training, Slot(partition))
    for warning in training.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    run_service(Launch(make_plan(settings), training, partition, defence).run)
