"""Eight-bit convolutions for an exported graph."""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import quantization

from coinfer.core.arrays import Pixels

_CALIBRATION_IMAGES = 128
_BATCH = 8
# The head stays in floats. What lies between convolutions goes along, or each would convert twice.
_OPERATORS = ["Conv", "MaxPool", "Relu", "Add", "BatchNormalization"]


class _Calibration:
    def __init__(self, pixels: Pixels) -> None:
        rows = np.random.default_rng(0).permutation(len(pixels))[:_CALIBRATION_IMAGES]
        self._batches = iter(np.split(pixels[rows], range(_BATCH, len(rows), _BATCH)))

    def get_next(self) -> dict[str, Any] | None:
        batch = next(self._batches, None)
        return None if batch is None else {"pixels": batch}


def quantise(graph: Path, pixels: Pixels) -> None:
    """Rewrite a graph in place, with ranges from `pixels: [images, size, size, 3]`."""
    # It warns on the root logger about every batch norm.
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folded = Path(scratch, "folded.onnx")
            quantization.quant_pre_process(graph, folded, skip_symbolic_shape=True)
            quantization.quantize_static(
                folded,
                graph,
                _Calibration(pixels),
                op_types_to_quantize=_OPERATORS,
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                # Weights of seven bits, as sums of full ones overflow on processors without VNNI.
                reduce_range=True,
            )
    finally:
        logging.disable(logging.NOTSET)
