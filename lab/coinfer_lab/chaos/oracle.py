"""Small random models that all answer differently, and what a network of them must reply."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from coinfer.images.decoding import encode_png
from coinfer.models.runtime import Model
from coinfer.strategies import RULES, Cohort
from coinfer_lab.random_models import random_model
from coinfer_lab.simulation import client_of

_SIZE, _IMAGES = 32, 16


class Oracle:
    """A client is named after its model, with any suffix after a dot."""

    def __init__(self, folder: Path, clients: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        pixels = random.integers(0, 256, (_IMAGES, _SIZE, _SIZE, 3), np.uint8)
        names = [f"client-{number}" for number in range(clients)]
        self.images = [encode_png(image) for image in pixels]
        self.models = {name: Model(random_model(folder / name, random, _SIZE)) for name in names}
        cohort = Cohort([client_of(name, model.manifest) for name, model in self.models.items()])
        self._votes = cohort.votes([m.answer(pixels) for m in self.models.values()])

    def agrees(self, image: int, reply: dict[str, Any]) -> bool:
        """With the clients that the reply names, or else with some set as large as it counts."""
        (prediction,) = reply["predictions"]
        given = [prediction["probabilities"][label] for label in self._votes.labels]
        panels: Iterable[tuple[int, ...]] = combinations(range(len(self.models)), reply["answered"])
        if "votes" in prediction:
            owners = [vote["name"].partition(".")[0] for vote in prediction["votes"]]
            named = tuple(sorted(map(list(self.models).index, owners)))
            panels = [named] if len(named) == reply["answered"] else []
        votes, rule = self._votes.of_images(slice(image, image + 1)), RULES[reply["rule"]]
        return any(
            np.allclose(rule(votes.of_clients(panel)).probabilities[0], given, atol=1e-4)
            for panel in panels
        )
