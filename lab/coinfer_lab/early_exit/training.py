"""One run: train round by round, and keep what every exit says about the judged images."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from coinfer.core.arrays import Floats, Pixels
from coinfer.datasets.source import Dataset
from coinfer.learning import dp_sgd
from coinfer.learning.classifier import to_images
from coinfer.learning.devices import choose_device
from coinfer.learning.job import Job
from coinfer.learning.networks.exits import BRANCHY, Branchy
from coinfer.learning.recipes.early_exit import (
    joint_loss,
    low_precision,
    optimiser_for,
    train_epoch,
)
from coinfer.learning.settings import Training
from coinfer_lab.early_exit.plan import Run, two_classes_each
from coinfer_lab.fedavg import fedavg
from coinfer_lab.pool import Progress


def without_exits(network: Branchy) -> Branchy:
    """The same trunk and last head, which share their weights with `network`."""
    return Branchy([torch.nn.Sequential(*network.bodies)], [network.heads[-1]])


@torch.no_grad()
def _ask(network: Branchy, pixels: Pixels) -> Floats:
    device = choose_device()
    network.eval()
    with low_precision(device):
        logits = [network(to_images(part.to(device))) for part in torch.tensor(pixels).split(250)]
    return torch.cat(logits, 1).float().softmax(2).cpu().numpy()


def _train_privately(
    network: Branchy, run: Run, data: Dataset, after_round: Callable[[int], None]
) -> None:
    settings = Training(recipe="early-exit", epsilon=run.epsilon, epochs=run.rounds)
    job = Job(settings, data, data.take(np.arange(0)))
    schedule = dp_sgd.schedule_for(job)

    def after_step(share: float) -> None:
        step = round(share * schedule.steps)
        done, before = (each * run.rounds // schedule.steps for each in (step, step - 1))
        if done > before:
            after_round(done)

    losses = partial(joint_loss, exit_weight=run.exit_weight, reduction="none")
    network.to(memory_format=torch.contiguous_format)
    dp_sgd.fit(network, losses, replace(job, progress=after_step), schedule)


def train(run: Run, data: Dataset, judged: Pixels, progress: Progress) -> tuple[Branchy, Floats]:
    """The trained network, and its probabilities [rounds, exits, judged images, classes]."""
    # With and without exits, the trunk starts from the same weights.
    torch.manual_seed(2 * run.seed + run.reference)
    network = BRANCHY[run.network](len(data.labels), data.pixels.shape[1])
    network = network if run.exits else without_exits(network)
    network.to(choose_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    history = []

    def after_round(done: int) -> None:
        history.append(_ask(network, judged))
        progress(done / run.rounds)

    def train_locally(local: torch.nn.Module, shard: Dataset, _: int) -> None:
        train_epoch(local, optimiser_for(local), shard, run.exit_weight)

    if run.epsilon:
        _train_privately(network, run, data, after_round)
    elif run.regime == "federated":
        shards = [data.take(rows) for rows in two_classes_each(data.targets)]
        fedavg(network, shards, run.rounds, train_locally, after_round, seed=run.seed)
    else:
        optimiser = optimiser_for(network)
        for epoch in range(run.rounds):
            train_epoch(network, optimiser, data, run.exit_weight)
            after_round(epoch + 1)
    return network, np.stack(history)
