"""FedAvg of an encoder's last blocks, with Adam at the server (Reddi et al.).

The blocks before them stay frozen, so each image's tokens are worked out once. The head stays
frozen while the blocks train, as sites of few classes would pull it apart (Oh et al., FedBABU).
Images differ so little that a step moves their mean by more, so each round also centres them again.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from coinfer.core.arrays import Floats, Integers
from coinfer.datasets.source import Dataset
from coinfer.errors import InvalidInput
from coinfer.learning.networks import preprocessing
from coinfer.learning.networks.hub import load_pretrained
from coinfer_lab.heads import features_of
from coinfer_lab.real.linear import LinearHead

BLOCKS = 2
_ROUND_IMAGES = 384
"""The sites share them by their sizes."""
_LOCAL_STEPS, _LOCAL_RATE = 2, 1e-4
_BATCH = 16
Worked = Callable[[int], None]
"""Takes the passes of an image through a block that were just made. Going back counts twice."""


class Tail(nn.Module):
    """The last blocks of a vision transformer, and the features that they give."""

    def __init__(self, blocks: Sequence[nn.Module], norm: nn.Module) -> None:
        super().__init__()
        self.blocks, self.norm = nn.Sequential(*blocks), norm
        self.centres, self.spreads = torch.zeros(()), torch.ones(())

    def forward(self, tokens: Tensor) -> Tensor:
        """[images, tokens, channels] to the class token and the patches' deviation side by side."""
        tokens = self.norm(self.blocks(tokens.float()))
        parts = torch.stack([tokens[:, 0], tokens[:, 1:].std(1)], 1)
        return ((functional.normalize(parts, dim=2) - self.centres) / self.spreads).flatten(1)

    @torch.no_grad()
    def features(self, tokens: Tensor, worked: Worked) -> Floats:
        found = []
        for batch in tokens.split(_BATCH):
            found.append(self(batch))
            worked(BLOCKS * len(batch))
        return torch.cat(found).numpy()

    def standardise(self, tokens: Tensor, worked: Worked) -> Floats:
        """Give both parts the mean 0 and the spread 1 over these images, and their features."""
        parts = torch.from_numpy(self.features(tokens, worked)).unflatten(1, (2, -1))
        self.centres, self.spreads = parts.mean(0), parts.var(0).sum(1, keepdim=True).sqrt()
        return np.asarray(((parts - self.centres) / self.spreads).flatten(1))

    def training_bytes(self, sites: int, rounds: int) -> int:
        return 2 * rounds * sites * sum(each.nbytes for each in self.parameters())


class Stem:
    """A pretrained vision transformer without its `tail`."""

    def __init__(self, name: str) -> None:
        self._model, processor, _ = load_pretrained(name)
        self._processor = preprocessing.without_geometry(processor)
        lists = (each for each in self._model.modules() if isinstance(each, nn.ModuleList))
        blocks: Any = max(lists, key=len, default=())
        if len(blocks) <= BLOCKS or not hasattr(self._model, "layernorm"):
            raise InvalidInput(f"{name} cannot be fine-tuned here; give a ViT or a DINOv2")
        self._model.set_attn_implementation("sdpa")
        self.tail = Tail(list(blocks[-BLOCKS:]), self._model.layernorm)
        del blocks[-BLOCKS:]
        self._model.layernorm = nn.Identity()
        self.depth = len(blocks)

    @torch.no_grad()
    def tokens(self, images: Dataset, worked: Worked) -> Tensor:
        """[images, tokens, channels], in half precision."""
        found = []
        for batch in np.array_split(images.pixels, math.ceil(len(images) / _BATCH)):
            inputs = torch.cat([preprocessing.process(self._processor, each) for each in batch])
            output = self._model(pixel_values=inputs, interpolate_pos_encoding=True)
            found.append(output.last_hidden_state.half())
            worked(self.depth * len(batch))
        return torch.cat(found)


def passes_of(rounds: int) -> int:
    return 3 * BLOCKS * _ROUND_IMAGES * rounds


def fine_tuned(
    start: Tail,
    head: LinearHead,
    tokens: Tensor,
    targets: Integers,
    sites: Sequence[Integers],
    rate: float,
    rounds: int,
    worked: Worked,
) -> Tail:
    """`sites` are rows of `tokens` and `targets`, and `rate` is the server's."""
    shared, own, random = copy.deepcopy(start), copy.deepcopy(start), np.random.default_rng(0)
    weights, bias, truths = map(torch.from_numpy, (head.weights, head.bias, targets))
    server = torch.optim.Adam(shared.parameters(), rate)
    schedule = torch.optim.lr_scheduler.OneCycleLR(server, rate, rounds, cycle_momentum=False)
    local = torch.optim.SGD(own.parameters(), _LOCAL_RATE)
    for _ in range(rounds):
        changes = [torch.zeros_like(each) for each in shared.parameters()]
        drift = torch.zeros(len(weights))
        for rows in sites:
            share = len(rows) / sum(map(len, sites))
            size = math.ceil(share * _ROUND_IMAGES / _LOCAL_STEPS)
            own.load_state_dict(shared.state_dict())
            own.centres = shared.centres
            for step in range(_LOCAL_STEPS):
                batch = random.permutation(rows)[:size]
                local.zero_grad()
                logits = (features := own(tokens[batch])) @ weights + bias
                if not step:
                    drift += share * features.detach().mean(0)
                torch.autograd.backward(functional.cross_entropy(logits, truths[batch]))
                local.step()
            pairs = zip(shared.parameters(), own.parameters(), strict=True)
            for change, (before, after) in zip(changes, pairs, strict=True):
                change += (before - after).detach() * share
        for parameter, change in zip(shared.parameters(), changes, strict=True):
            parameter.grad = change / _LOCAL_RATE
        shared.centres = shared.centres + drift.view_as(shared.centres) * shared.spreads
        server.step()
        schedule.step()
        worked(passes_of(1))
    return shared


def beside_earlier(tuned: Floats, images: Dataset, train: Dataset) -> Dataset:
    """The encoder's features, with `tuned` in the place of those from its last block.

    The rest gets the same spread over `train` as a tail's features start with.
    """
    earlier, known = (features_of(each)[:, tuned.shape[1] :] for each in (images, train))
    spread = math.sqrt(known.var(0).sum() / 2) or 1.0
    return replace(images, features=np.hstack([tuned, earlier / spread]))
