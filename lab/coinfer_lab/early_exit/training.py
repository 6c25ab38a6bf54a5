"""One run: train round by round, and keep what every exit says about the judged images."""

import numpy as np
import torch

from coinfer.core.arrays import Floats, Pixels
from coinfer.data.source import Dataset
from coinfer.learning.classifier import to_images
from coinfer.learning.devices import choose_device
from coinfer.learning.networks.exits import BRANCHY, Branchy
from coinfer.learning.recipes.early_exit import low_precision, optimiser_for, train_epoch
from coinfer_lab.early_exit.plan import Run, two_classes_each
from coinfer_lab.fedavg import fedavg
from coinfer_lab.pool import Progress


@torch.no_grad()
def _ask(network: Branchy, pixels: Pixels) -> Floats:
    device = choose_device()
    network.eval()
    with low_precision(device):
        logits = [network(to_images(part.to(device))) for part in torch.tensor(pixels).split(250)]
    return torch.cat(logits, 1).float().softmax(2).cpu().numpy()


def train(run: Run, data: Dataset, judged: Pixels, progress: Progress) -> tuple[Branchy, Floats]:
    """The trained network, and its probabilities [rounds, exits, judged images, classes]."""
    # With and without exits, the trunk starts from the same weights.
    torch.manual_seed(2 * run.seed + run.reference)
    network = BRANCHY[run.network](len(data.labels), data.pixels.shape[1])
    network = network if run.exits else network.without_exits()
    network.to(choose_device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    history = []

    def after_round(done: int) -> None:
        history.append(_ask(network, judged))
        progress(done / run.rounds)

    def train_locally(local: torch.nn.Module, shard: Dataset, _: int) -> None:
        train_epoch(local, optimiser_for(local), shard, run.exit_weight)

    if run.regime == "federated":
        shards = [data.take(rows) for rows in two_classes_each(data.targets)]
        fedavg(network, shards, run.rounds, train_locally, after_round, seed=run.seed)
    else:
        optimiser = optimiser_for(network)
        for epoch in range(run.rounds):
            train_epoch(network, optimiser, data, run.exit_weight)
            after_round(epoch + 1)
    return network, np.stack(history)
