"""What one core makes of an encoder, in each step of its tuning."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from coinfer.core.arrays import Pixels
from coinfer.core.lifecycle import cores
from coinfer.images.decoding import decode
from coinfer.models.encoder import Encoder
from coinfer.models.encoder_folder import FLOAT_GRAPH, EncoderFolder
from coinfer.models.graphs import open_graph
from coinfer_lab.bench.figures import Run

_BATCH = 8


def plain_export(encoder: EncoderFolder, state: Path) -> Path:
    """The same model as torch exports it, with nothing tuned."""
    graph = state / "lab" / f"plain-{encoder.digest[:12]}.onnx"
    if not graph.exists():
        from coinfer.learning.networks.hub import export_pretrained

        graph.parent.mkdir(parents=True, exist_ok=True)
        partial = graph.with_suffix(".partial")
        export_pretrained(encoder.manifest.name, partial, encoder.manifest.input_size)
        partial.replace(graph)
    return graph


def measure_encoder(folder: EncoderFolder, plain: Path | None, images: Sequence[bytes]) -> Run:
    """Milliseconds an image, and the limit: decoding and encoding alone, times the cores."""
    encoder, floats = Encoder(folder.path), open_graph(folder.file(FLOAT_GRAPH))
    steps: dict[str, Callable[[Pixels], object]] = {
        "floats_ms": lambda pixels: floats.run(None, {"pixels": pixels}),
        "served_ms": encoder.encode,
    }
    if plain:
        exported = open_graph(plain)

        def run(pixels: Pixels) -> object:
            return exported.run(None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)})

        steps |= {"plain_ms": run, "plain_singly_ms": lambda some: [run(p[None]) for p in some]}
    times = _alternating(steps, images, encoder.size)
    return times | {"rate": 1000 * cores() / (times["decode_ms"] + times["served_ms"])}


def _alternating(
    steps: Mapping[str, Callable[[Pixels], object]], images: Sequence[bytes], size: int
) -> Run:
    """The median over batches, so that the first, which warms up, does not count."""
    times: dict[str, list[float]] = {name: [] for name in ["decode_ms", *steps]}
    for start in range(0, len(images), _BATCH):
        files, started = images[start : start + _BATCH], time.thread_time()
        pixels = np.stack([decode(file, size) for file in files])
        times["decode_ms"].append((time.thread_time() - started) / len(files))
        for name, step in steps.items():
            started = time.thread_time()
            step(pixels)
            times[name].append((time.thread_time() - started) / len(files))
    return {name: 1000 * float(np.median(each)) for name, each in times.items()}
