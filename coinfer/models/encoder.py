"""Running an encoder folder: from pixels to features of length 1, or to the codes of patches."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from coinfer.core.arrays import Floats, Pixels, unit_length
from coinfer.errors import BadFormat
from coinfer.images.decoding import resize
from coinfer.models.encoder_folder import FLOAT_GRAPH, read_encoder
from coinfer.models.graphs import CUDA, open_graph

_GPU_BATCH = 64


def has_gpu() -> bool:
    return CUDA in onnxruntime.get_available_providers()


def pool(output: Floats) -> Floats:
    """A graph's output as features [images, width].

    Of tokens [images, tokens, channels], the first and the mean of the rest stand side by side.
    A map [images, channels, height, width] is averaged over its places.
    """
    output = output.astype(np.float32, copy=False)
    if output.ndim == 3 and output.shape[1] > 1:
        parts = [output[:, 0], output[:, 1:].mean(1)]
    else:
        parts = [output.mean((2, 3)) if output.ndim == 4 else output.reshape(len(output), -1)]
    # Features after a ReLU are all positive, so uncentred, any two images would look alike.
    return unit_length(np.hstack([unit_length(p - p.mean(1, keepdims=True)) for p in parts]))


class Encoder:
    """A verified encoder folder, ready to run. Safe to share between threads."""

    def __init__(self, folder: Path, threads: int = 1, gpu: bool = False) -> None:
        self.folder = read_encoder(folder)
        manifest = self.folder.manifest
        self.digest, self.size, self.width = self.folder.digest, manifest.input_size, manifest.width
        self._session = self._open(manifest.graph(gpu), threads, gpu)
        # A build for CUDA lists it on a machine with no usable card too.
        self.on_gpu = CUDA in self._session.get_providers()
        if gpu and not self.on_gpu and manifest.graph() != FLOAT_GRAPH:
            self._session = self._open(manifest.graph(), threads, gpu=False)
        # The eight-bit graph scales by the range of its whole input, so in a batch one image would
        # change another's features. A processor's cache favours single images anyway.
        self.batch = _GPU_BATCH if self.on_gpu and manifest.batches else 1
        reference = self.folder.reference()
        self._centre = None if reference is None else reference.mean(0)

    def _open(self, name: str, threads: int, gpu: bool) -> Any:
        self.folder.verify([name])
        try:
            return open_graph(self.folder.file(name), threads, gpu)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise BadFormat(
                f"ONNX Runtime cannot load the encoder {self.folder.path}; upgrade onnxruntime"
            ) from error

    def encode(
        self, pixels: Pixels, progress: Callable[[float], None] = lambda done: None
    ) -> NDArray[Any]:
        """`pixels: [images, height, width, 3]`, of any size, to float32 [images, width].

        A patch encoder takes tiles, and gives uint8 [tiles, width].
        """
        is_tiled = self.folder.manifest.tiling is not None
        features = np.empty((len(pixels), self.width), np.uint8 if is_tiled else np.float32)
        for start in range(0, len(pixels), self.batch):
            rows = slice(start, start + self.batch)
            (output,) = self._session.run(None, {"pixels": resize(pixels[rows], self.size)})
            features[rows] = output if is_tiled else pool(output)
            progress(min(1, rows.stop / len(pixels)))
        return features if self._centre is None else unit_length(features - self._centre)
