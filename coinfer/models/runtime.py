"""Answering from a model folder, through ONNX Runtime.

A graph takes `pixels`, uint8 [images, size, size, 3], or the `features` of the graph before it.
It gives `probabilities` and `confidence`, and may give `evidence` and `features`.
Or the model is a head on an encoder, which is loaded only if pixels come.
"""

import os
import weakref
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from safetensors import SafetensorError

from coinfer.core.answers import EVIDENCE_FLOOR, Answer, concatenate
from coinfer.core.arrays import Floats, ModelInput, Pixels, Tensors, check_inputs
from coinfer.core.spec import ModelSpec, undeclared_scale
from coinfer.errors import InvalidInput
from coinfer.images.decoding import resize
from coinfer.models.encoder_folder import read_encoder
from coinfer.models.graphs import open_graph
from coinfer.models.manifest import damaged, read_manifest, verify_files
from coinfer.privacy.defences import Defence, defend
from coinfer.strategies import HEADS
from coinfer.strategies.head import HEAD, Head

if TYPE_CHECKING:
    from coinfer.models.encoder import Encoder

# Larger batches fall out of the processor's cache, and their buffers stay allocated.
_PIXELS_AT_ONCE = 32 * 32 * 32
_UNLOADABLE = "ONNX Runtime cannot load its graph"


def _clip(values: Floats, low: float, high: float) -> Floats:
    """`ndarray.clip` takes a tenth as long as a small model."""
    return np.minimum(np.maximum(values, low), high)


class _Graph:
    def __init__(self, path: Path, threads: int) -> None:
        # Memory patterns are kept for each batch size, and batches come in every size.
        self._session = open_graph(path, threads, enable_mem_pattern=False)
        self._input: str = self._session.get_inputs()[0].name
        self.takes_batches: bool = self._session.get_inputs()[0].shape[:1] != [1]
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def __call__(self, values: Pixels | Floats) -> dict[str, Floats]:
        results = self._session.run(self.outputs, {self._input: values})
        return dict(zip(self.outputs, results, strict=True))


class Model:
    """A verified model folder, ready to answer. Safe to share between threads."""

    def __init__(self, folder: Path, threads: int = 1) -> None:
        self.folder = folder
        self.spent: float | None = None
        """The ε of all fits on its images, where its site has a ledger."""
        self.manifest = read_manifest(folder)
        self.model_id = self.manifest.model_id
        verify_files(folder, self.manifest)
        self._replying: Head | None = None
        self._threads, self._graphs, head = threads, [], None
        try:
            if self.manifest.head:
                # An open file outlasts its folder, and takes none of the memory of its arrays.
                self._head_file = os.open(folder / HEAD, os.O_RDONLY)
                weakref.finalize(self, os.close, self._head_file)
                self._replying = (head := self._read_head()).replying()
            else:
                self._graphs = [_Graph(folder / name, threads) for name in self.manifest.graphs]
        except Exception as error:  # ONNX Runtime's errors share no base class.
            cause = "its head is unreadable" if self.manifest.head else _UNLOADABLE
            raise damaged(folder, cause) from error
        self.width = read_encoder(folder).manifest.width if head else 0
        """Of the features that it takes, if any."""
        self.gives_evidence = head is not None or (
            len(self._graphs) == 1 and "evidence" in self._graphs[0].outputs
        )
        self._spec = self._described(head)
        self._is_whole = self._replying is head

    def _read_head(self) -> Head:
        assert self.manifest.head
        content = os.pread(self._head_file, os.fstat(self._head_file).st_size, 0)
        return HEADS[self.manifest.head].head.from_bytes(content)

    @cached_property
    def head(self) -> Head | None:
        """The whole of it, which a site that only replies to its aggregator never needs."""
        return self._replying if self._is_whole else self._read_head()

    def contribution(self) -> bytes:
        """What its site hands to the aggregators."""
        try:
            return self._read_head().contribution
        except SafetensorError as error:
            raise damaged(self.folder, "its head has changed") from error

    @property
    def part(self) -> Floats | None:
        """Its share of a pooled head, if its strategy has one."""
        return self._replying.part if self._replying else None

    @cached_property
    def encoder(self) -> "Encoder":
        """Of a model that has a head."""
        from coinfer.models.encoder import Encoder

        return Encoder(self.folder, self._threads)

    @property
    def spec(self) -> ModelSpec:
        privacy = self.manifest.privacy
        if privacy and self.spent:
            privacy = replace(privacy, spent=self.spent)
        return replace(self._spec, privacy=privacy)

    def _described(self, head: Head | None) -> ModelSpec:
        manifest = self.manifest
        spec = ModelSpec(
            labels=manifest.labels,
            counts=manifest.counts,
            model_id=self.model_id,
            input_size=manifest.input_size,
            score="evidence" if self.gives_evidence else "probabilities",
            scale=manifest.scale or undeclared_scale(manifest.recipe),
            network=manifest.network,
            held_out_accuracy=manifest.held_out_accuracy,
            warnings=manifest.warnings,
            encoder=manifest.encoder,
            width=self.width,
        )
        return head.describe(replace(spec, strategy=HEADS[head.kind].name)) if head else spec

    def check(self, inputs: Tensors) -> None:
        """Refuse a query that is not one tensor of a kind that this model takes."""
        head = self._replying
        names = ("pixels", *(head.inputs if head else ()))
        if len(inputs) != 1 or next(iter(inputs)) not in names:
            raise InvalidInput(f"this model takes one input, of {', '.join(names)}; send that")
        check_inputs(inputs, head.shapes_of(next(iter(inputs)), self.width) if head else [(0,)])

    def reply(self, inputs: Tensors, defence: Defence) -> Tensors:
        """What its site sends back for a checked query."""
        ((name, values),) = inputs.items()
        if self._replying and (own := self._replying.reply(name, values)):
            return own
        return defend(self.answer(values), defence).tensors

    def answer(self, inputs: ModelInput) -> Answer:
        """What it says by itself about at least one image: pixels of any size, or features."""
        if self.head and inputs.ndim == 2:
            return self.head.answer(cast(Floats, inputs))
        pixels = cast(Pixels, inputs)
        if self.head:
            return self.head.answer(self.encoder.encode(pixels))
        size = self.manifest.input_size
        step = max(1, _PIXELS_AT_ONCE // size**2) if self._graphs[0].takes_batches else 1
        run = self._single if len(self._graphs) == 1 else self._cascade
        if len(pixels) <= step:
            return run(resize(pixels, size))
        starts = range(0, len(pixels), step)
        return concatenate([run(resize(pixels[start : start + step], size)) for start in starts])

    def _single(self, pixels: Pixels) -> Answer:
        outputs = self._graphs[0](pixels)
        # Rounding can leave a value just outside its range, which would void the whole answer.
        evidence = _clip(outputs["evidence"], EVIDENCE_FLOOR, 0) if self.gives_evidence else None
        return Answer(outputs["probabilities"], _clip(outputs["confidence"], 0, 1), evidence)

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
