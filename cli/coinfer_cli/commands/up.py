import math
import sys
from dataclasses import replace

from coinfer.core.kinds import ANOMALY, SINGLE_LABEL
from coinfer.core.lifecycle import run_service
from coinfer.datasets.catalog import open_source
from coinfer.datasets.options import DataOptions, join_spec
from coinfer.learning.recipes.ridge import NO_REFERENCE
from coinfer.learning.settings import Training
from coinfer.learning.training import check_inputs
from coinfer.models.encoder_folder import read_encoder
from coinfer.privacy.defences import Defence
from coinfer.simulation.partitions import DEFAULT_SHARDS, Partition
from coinfer.simulation.slots import Slot
from coinfer_cli.launcher.encoder import offered_encoder
from coinfer_cli.launcher.network import Launch
from coinfer_cli.launcher.plan import UpSettings, make_plan


def command(
    settings: UpSettings, partition: Partition, training: Training, defence: Defence
) -> None:
    """Run a whole network on this machine, each service in its own process.

    The data is divided among the clients, by default in 5 shards each. Models are kept in --state,
    so a second start trains nothing.
    """
    if settings.kind == SINGLE_LABEL and training.kinds == (ANOMALY,):
        data = join_spec(settings.data, DataOptions(kind=ANOMALY, normal=settings.normal))
        settings = settings.model_copy(update={"kind": ANOMALY, "data": data})
    if not partition.resolved().partition:
        partition = partition.model_copy(update={"shards": DEFAULT_SHARDS})
    if partition.partition == "site":
        partition = partition.fitted_to(open_source(settings.data, settings.state))
    if training.needs_offered_encoder:
        defence.refuse_for(training.recipe)
        training = training.model_copy(update={"epsilon": training.epsilon or math.inf})
    check_inputs(training, Slot(partition), settings.kind)
    plan = make_plan(settings)
    encoder, training = offered_encoder(training, plan.client.state)
    plan = replace(plan, aggregator=plan.aggregator.model_copy(update={"encoder": encoder}))
    for warning in training.warnings():
        print(f"warning: {warning}", file=sys.stderr)
    if encoder and training.private and read_encoder(encoder).reference() is None:
        print(f"warning: {NO_REFERENCE}", file=sys.stderr)
    if advice := training.advice(settings.data):
        print(f"note: {advice}", file=sys.stderr)
    run_service(Launch(plan, training, partition, defence).run)
