"""From torch modules to the files of a model folder."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from coinfer.learning.classifier import to_images
from coinfer.models.manifest import WEIGHTS


class _Graph(nn.Module):
    """A stage as ONNX wants it: outputs by position, and raw pixels into the first."""

    def __init__(self, stage: nn.Module, takes_pixels: bool) -> None:
        super().__init__()
        self.stage = stage
        self.takes_pixels = takes_pixels

    def named_outputs(self, values: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = self.stage(to_images(values) if self.takes_pixels else values)
        return outputs

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named_outputs(values).values())


def export(stages: Sequence[nn.Module], input_size: int, folder: Path) -> tuple[str, ...]:
    """Write one ONNX graph for each stage, and the weights of all. Returns the graphs' names."""
    names = []
    example = torch.zeros(2, input_size, input_size, 3, dtype=torch.uint8)
    for depth, stage in enumerate(stages):
        graph = _Graph(stage.cpu().float(), takes_pixels=depth == 0).eval()
        source = "earlier_features" if depth else "pixels"
        names.append(f"model-{depth}.onnx" if depth else "model.onnx")
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            outputs = graph.named_outputs(example)
            # The tracing exporter takes a fraction of a second, and the newer one several.
            torch.onnx.export(
                graph,
                (example,),
                folder / names[-1],
                input_names=[source],
                output_names=list(outputs),
                dynamic_axes={name: {0: "images"} for name in [source, *outputs]},
                opset_version=18,
                dynamo=False,
            )
        example = outputs.get("features", example)
    weights = nn.ModuleList(stages).state_dict()
    copies = {k: v.clone(memory_format=torch.contiguous_format) for k, v in weights.items()}
    (folder / WEIGHTS).write_bytes(save(copies))
    return tuple(names)


def load_weights(stages: Sequence[nn.Module], folder: Path) -> None:
    """Fill stages, built as their recipe builds them, from a model folder."""
    nn.ModuleList(stages).load_state_dict(load_file(folder / WEIGHTS))
