"""Small random models that all answer differently, and what a network of them must reply."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from coinfer.aggregation import RULES, Cohort
from coinfer.data.images import encode_png
from coinfer.models.manifest import Manifest, seal
from coinfer.models.runtime import Model
from coinfer_lab.simulation import client_of

_SIZE, _CLASSES, _IMAGES = 32, 6, 16
_GRAPH = f"""
<ir_version: 9, opset_import: ["": 17]>
linear (uint8[n, {_SIZE}, {_SIZE}, 3] pixels)
=> (float[n, k] probabilities, float[n] confidence, float[n, k] evidence) {{
    floats = Cast<to = 1>(pixels)
    flat = Flatten(floats)
    logits = MatMul(flat, weights)
    evidence = LogSoftmax(logits)
    probabilities = Softmax(logits)
    confidence = ReduceMax<axes = [1], keepdims = 0>(probabilities)
}}
"""


def _write_model(folder: Path, random: np.random.Generator) -> Model:
    graph = parser.parse_model(_GRAPH)
    weights = random.normal(0, 2e-4, (_SIZE * _SIZE * 3, _CLASSES)).astype(np.float32)
    graph.graph.initializer.append(numpy_helper.from_array(weights - weights.mean(0), "weights"))
    folder.mkdir(parents=True)
    onnx.save(graph, folder / "model.onnx")
    labels = tuple(f"class {number}" for number in range(_CLASSES))
    counts = tuple(random.integers(10, 100, _CLASSES).tolist())
    seal(folder, Manifest(labels=labels, counts=counts, input_size=_SIZE, recipe="random"))
    return Model(folder)


class Oracle:
    """A client is named after its model, with any suffix after a dot."""

    def __init__(self, folder: Path, clients: int, seed: int) -> None:
        random = np.random.default_rng(seed)
        pixels = random.integers(0, 256, (_IMAGES, _SIZE, _SIZE, 3), np.uint8)
        names = [f"client-{number}" for number in range(clients)]
        self.images = [encode_png(image) for image in pixels]
        self.models = {name: _write_model(folder / name, random) for name in names}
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
