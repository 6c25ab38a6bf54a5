"""Answering from a model folder, through ONNX Runtime.

A graph takes `pixels`, uint8 [images, size, size, 3], or the `features` of the graph before it.
It gives `probabilities` and `confidence`, and may give `evidence` and `features`.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from coinfer.core.answers import EVIDENCE_FLOOR, Answer, concatenate
from coinfer.core.arrays import Floats, Pixels
from coinfer.core.spec import ModelSpec, undeclared_scale
from coinfer.data.images import resize
from coinfer.models.manifest import damaged, read_manifest, verify_files

# Larger batches fall out of the processor's cache, and their buffers stay allocated.
_PIXELS_AT_ONCE = 32 * 32 * 32


def open_session(graph: Path, threads: int = 1) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Clients often outnumber cores, and a spinning thread would take time from the others.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Memory patterns are kept for each batch size, and batches come in every size.
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


class _Graph:
    def __init__(self, path: Path, threads: int) -> None:
        self._session = open_session(path, threads)
        self._input: str = self._session.get_inputs()[0].name
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def __call__(self, values: Pixels | Floats) -> dict[str, Floats]:
        results = self._session.run(self.outputs, {self._input: values})
        return dict(zip(self.outputs, results, strict=True))


class Model:
    """A verified model folder, ready to answer. Safe to share between threads."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.model_id = self.manifest.model_id
        self.moment: Floats | None = None
        verify_files(folder, self.manifest)
        try:
            self._graphs = [_Graph(folder / name, threads) for name in self.manifest.graphs]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise damaged(folder, "ONNX Runtime cannot load its graph") from error
        self.gives_evidence = len(self._graphs) == 1 and "evidence" in self._graphs[0].outputs

    @property
    def spec(self) -> ModelSpec:
        manifest = self.manifest
        return ModelSpec(
            labels=manifest.labels,
            counts=manifest.counts,
            model_id=self.model_id,
            input_size=manifest.input_size,
            score="evidence" if self.gives_evidence else "probabilities",
            scale=manifest.scale or undeclared_scale(manifest.recipe),
            network=manifest.network,
            held_out_accuracy=manifest.held_out_accuracy,
            warnings=manifest.warnings,
            privacy=manifest.privacy,
        )

    def answer(self, pixels: Pixels) -> Answer:
        """Answer for `pixels: [images, height, width, 3]`, at least one, of any size."""
        size = self.manifest.input_size
        step = max(1, _PIXELS_AT_ONCE // size**2)
        run = self._single if len(self._graphs) == 1 else self._cascade
        starts = range(0, len(pixels), step)
        return concatenate([run(resize(pixels[start : start + step], size)) for start in starts])

    def _single(self, pixels: Pixels) -> Answer:
        outputs = self._graphs[0](pixels)
        # Rounding can leave a value just outside its range, which would void the whole answer.
        evidence = outputs["evidence"].clip(EVIDENCE_FLOOR, 0) if self.gives_evidence else None
        return Answer(outputs["probabilities"], outputs["confidence"].clip(0, 1), evidence)

    def _cascade(self, pixels: Pixels) -> Answer:
        probabilities = np.empty((len(pixels), len(self.manifest.labels)), np.float32)
        confidence = np.empty(len(pixels), np.float32)
        exits = np.empty(len(pixels), np.uint8)
        rows = np.arange(len(pixels))
        values: Pixels | Floats = pixels
        for depth, graph in enumerate(self._graphs):
            outputs = graph(values)
            probabilities[rows] = outputs["probabilities"]
            confidence[rows] = outputs["confidence"]
            exits[rows] = depth
            unsure = outputs["probabilities"].max(1) < self.manifest.exit_threshold
            if graph is self._graphs[-1] or not unsure.any():
                break
            rows, values = rows[unsure], outputs["features"][unsure]
        return Answer(probabilities, confidence.clip(0, 1), exits=exits)
