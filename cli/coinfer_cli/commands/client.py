from contextlib import ExitStack
from functools import partial

from coinfer.core.lifecycle import run_service
from coinfer.core.task_names import DEFAULT_TASK, task_name
from coinfer.datasets.catalog import open_source
from coinfer.datasets.holdout import OwnData, Selection
from coinfer.errors import InvalidInput
from coinfer.learning.settings import Training
from coinfer.privacy.defences import Defence
from coinfer.simulation.partitions import Partition
from coinfer.simulation.slots import Slot, SlotChoice, claim_slot
from coinfer.transport.addresses import split_address
from coinfer_client.service import serve
from coinfer_client.settings import ClientSettings


def command(
    settings: ClientSettings,
    training: Training,
    partition: Partition,
    choice: SlotChoice,
    defence: Defence,
) -> None:
    """Train on --data, or take a finished --model, and answer the network's queries.

    With --shards, --alpha or --partition it is one client of a simulated network, and trains on
    its slot's share of the data.
    """
    with ExitStack() as held:
        selection: Selection = OwnData(partition)
        if partition.resolved().partition and not settings.model:
            if partition.partition == "site":
                partition = partition.fitted_to(open_source(settings.data or "", settings.state))
            ports = {split_address(address)[1] for address in settings.aggregator.split(",")}
            task = task_name(settings.task or DEFAULT_TASK)
            slot = held.enter_context(claim_slot(settings.state, ports, choice.slot, task))
            selection = Slot(partition, slot)
        elif choice.slot is not None and not settings.model:
            raise InvalidInput("--slot needs a partition; add --shards, --alpha or --partition")
        run_service(partial(serve, settings, training, selection, defence))
